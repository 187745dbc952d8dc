# The text-CNN baseline, on RoBERTa's embedding table. `inputs.audio=compare` adds sound.
features:
  tokens: {kind: tokens, model: FacebookAI/roberta-base}
  compare: {kind: compare}
inputs:
  text: [tokens]
model: {kind: text_cnn}
train:
  epochs: 20
  patience: 4
  batch_size: 16
  learning_rate: 5e-4
  weight_decay: 1e-4
