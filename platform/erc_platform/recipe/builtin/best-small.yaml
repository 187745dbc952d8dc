# `best` on small models.
extends: best
features:
  text: {model: FacebookAI/roberta-base}
  alone: {model: FacebookAI/roberta-base}
  speech: {model: openai/whisper-base}
  faces: {embedder: dlib}
  face_frames: {model: timm/resnet18.a1_in1k}
finetune:
  text: {learning_rate: 5e-5, frozen_layers: 4}
  alone: {learning_rate: 3e-5, epochs: 3} # ssean-small's encoder
