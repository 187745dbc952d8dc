# SSEAN-Multi with the paper's models and its settings for MELD.
features:
  text: {kind: text, model: FacebookAI/roberta-large}
  commonsense: {kind: commonsense, model: mismayil/comet-bart-ai2, prompt: comet}
  knowledge: {kind: knowledge, input: commonsense, model: FacebookAI/roberta-large}
  compare: {kind: compare}
  faces: {kind: faces, crop: largest}
  face_cnn3d: {kind: face_cnn3d, input: faces, network: r3d_18}
# The paper's figures rest on a fine-tuned encoder. With a fixed seed here, one encoder serves every seed of the head.
finetune:
  text: {learning_rate: 1e-5, seed: 0}
inputs:
  text: [text]
  audio: [compare]
  video: [face_cnn3d]
  knowledge: [knowledge]
model: {kind: ssean, dropout: 0.2}
train:
  epochs: 30
  batch_size: 64
  learning_rate: 1e-4
  weight_decay: 1e-3
  focal_gamma: 2
  class_weights: log
