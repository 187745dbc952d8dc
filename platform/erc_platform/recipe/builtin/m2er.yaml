# M2ER with the paper's models and settings.
features:
  text: {kind: text, model: google-bert/bert-base-uncased}
  elmo: {kind: elmo}
  spectrogram: {kind: spectrogram, model: timm/densenet121.tv_in1k}
  faces: {kind: faces, crop: tracks, embedder: sface}
  speaker_faces: {kind: speaker_faces, input: faces, gallery: train}
  face_frames: {kind: face_frames, input: speaker_faces, model: timm/vgg16.tv_in1k}
inputs:
  text: [text, elmo]
  audio: [spectrogram]
  video: [face_frames]
model: {kind: m2er, dropout: 0.2}
train:
  epochs: 100
  batch_size: 64
  learning_rate: 1e-3
