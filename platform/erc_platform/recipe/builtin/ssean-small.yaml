# SSEAN-Multi on small models. Flan-T5 answers questions in COMET's place, and its answers are weak.
extends: ssean
features:
  text: {model: FacebookAI/roberta-base}
  commonsense: {model: google/flan-t5-small, prompt: question, max_new_tokens: 12}
  knowledge: {model: FacebookAI/roberta-base}
  face_cnn3d: {network: inflated, model: timm/resnet18.a1_in1k}
finetune:
  text: {learning_rate: 3e-5, epochs: 3}
