# The bcLSTM baseline, on the text-CNN's utterance vectors.
extends: text-cnn
model: {kind: bclstm}
