# M2ER with the paper's models and settings. It reads the largest face, where the paper reads the speaker's.
features:
  text: {kind: text, model: google-bert/bert-base-uncased}
  elmo: {kind: elmo}
  spectrogram: {kind: spectrogram, model: timm/densenet121.tv_in1k}
  faces: {kind: faces, crop: largest}
  face_frames: {kind: face_frames, input: faces, model: timm/vgg16.tv_in1k}
inputs:
  text: [text, elmo]
  audio: [spectrogram]
  video: [face_frames]
model: {kind: m2er, dropout: 0.2}
train:
  epochs: 100
  batch_size: 64
  learning_rate: 1e-3
