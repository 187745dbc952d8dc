# Sound alone: every layer of Whisper's encoder, into a ridge classifier whose penalty is chosen on dev.
features:
  speech: {kind: speech, model: openai/whisper-small}
inputs:
  audio: [speech]
model: {kind: ridge}
train:
  epochs: 1
  class_weights: inverse
  metric: uar
search:
  space:
    train: {learning_rate: null, focal_gamma: null}
    model.penalty: {low: 0.01, high: 30, log: true}
