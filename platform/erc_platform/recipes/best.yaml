# An encoder fine-tuned on whole dialogues, in a late fusion with audio and video where the corpus has them.
features:
  text: {kind: text, model: FacebookAI/roberta-large, context: dialogue}
  spectrogram: {kind: spectrogram, model: timm/densenet121.tv_in1k}
  faces: {kind: faces, crop: largest}
  face_frames: {kind: face_frames, input: faces, model: timm/vgg16.tv_in1k}
finetune:
  text: {learning_rate: 2e-5, epochs: 3}
inputs:
  text: [text]
  audio: [spectrogram]
  video: [face_frames]
optional_inputs: [audio, video]
model: {kind: ensemble}
train:
  epochs: 10
  batch_size: 32
  learning_rate: 3e-4
