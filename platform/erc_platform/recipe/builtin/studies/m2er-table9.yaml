# MEISD's media are not distributed, so the rows that need them are only quoted.
title: "M2ER, table 9: MEISD, on other splits than the paper's"
reference: M2ER, text
rows:
  - name: text-CNN, text
    recipe: text-cnn
    paper:
      meisd: {weighted_f1: 54.18}
  - name: bcLSTM, text
    recipe: bclstm
    paper:
      meisd: {weighted_f1: 57.05}
  - name: bcLSTM, audio
    paper:
      meisd: {weighted_f1: 41.17}
  - name: bcLSTM, video
    paper:
      meisd: {weighted_f1: 39.45}
  - name: bcLSTM, text + audio + video
    paper:
      meisd: {weighted_f1: 59.32}
  - name: DialogueRNN, text
    recipe: dialogue-rnn
    paper:
      meisd: {weighted_f1: 58.73}
  - name: DialogueRNN, audio
    paper:
      meisd: {weighted_f1: 41.52}
  - name: DialogueRNN, video
    paper:
      meisd: {weighted_f1: 40.87}
  - name: DialogueRNN, text + audio + video
    paper:
      meisd: {weighted_f1: 60.57}
  - name: M2ER, text
    recipe: m2er-text
    paper:
      meisd: {weighted_f1: 61.10}
  - name: M2ER, audio
    paper:
      meisd: {weighted_f1: 43.49}
  - name: M2ER, video
    paper:
      meisd: {weighted_f1: 42.91}
  - name: M2ER, text + audio + video
    paper:
      meisd: {weighted_f1: 62.97}
