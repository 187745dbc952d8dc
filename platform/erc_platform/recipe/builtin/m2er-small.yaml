# M2ER on small models: BERT without ELMo, dlib in SFace's place, and ResNet-18 in VGG16's place.
extends: m2er
features:
  faces: {embedder: dlib}
  face_frames: {model: timm/resnet18.a1_in1k}
inputs: {text: [text]}
