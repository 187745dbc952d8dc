# A late fusion of text encoders, with audio and video where the corpus has them. Its settings were chosen on MELD's dev.
features:
  text: {kind: text, model: FacebookAI/roberta-large, context: dialogue}
  alone: {kind: text, model: FacebookAI/roberta-large, context: utterance}
  speech: {kind: speech, model: openai/whisper-small}
  spectrogram: {kind: spectrogram, model: timm/densenet121.tv_in1k} # for inputs.audio=[spectrogram], which is faster
  faces: {kind: faces, crop: tracks, embedder: sface}
  speaker_faces: {kind: speaker_faces, input: faces, gallery: train}
  face_frames: {kind: face_frames, input: speaker_faces, model: timm/vgg16.tv_in1k}
finetune:
  text: {pooling: query, learning_rate: 3e-5, head_learning_rate: 1e-4, epochs: 3, frozen_layers: 12}
  alone: {learning_rate: 1e-5, seed: 0} # ssean's encoder, which every seed shares
inputs:
  text: [text, alone]
  audio: [speech]
  video: [face_frames]
optional_inputs: [audio, video]
model: {kind: ensemble, prior: 0.6, cross_fit: 5}
train:
  epochs: 10
  batch_size: 32
  learning_rate: 3e-4
