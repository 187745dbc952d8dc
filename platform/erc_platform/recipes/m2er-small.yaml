# M2ER on small models: BERT without ELMo, and ResNet-18 in VGG16's place.
extends: m2er
features:
  face_frames: {model: timm/resnet18.a1_in1k}
inputs: {text: [text]}
