# M2ER's text model: BERT and ELMo, with no media.
extends: m2er
inputs: {audio: [], video: []}
