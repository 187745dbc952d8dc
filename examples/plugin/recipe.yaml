# The plug-in's model on the plug-in's features. It downloads nothing.
features:
  words: {kind: word_counts, size: 512}
inputs:
  text: [words]
model: {kind: previous_turn, hidden_size: 64}
train: {epochs: 20, batch_size: 4, learning_rate: 3e-3}
