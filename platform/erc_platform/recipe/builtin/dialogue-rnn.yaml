# The DialogueRNN baseline, on the text-CNN's utterance vectors.
extends: text-cnn
model: {kind: dialogue_rnn, dropout: 0.5}
train: {patience: 6, focal_gamma: 1, class_weights: log}
