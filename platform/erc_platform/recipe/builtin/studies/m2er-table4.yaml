title: "M2ER, table 4: single modalities"
reference: M2ER, text
test_rows: {meld: 2610}
rows:
  - name: text-CNN, text
    recipe: text-cnn
    paper:
      meld:
        weighted_f1: 55.02
        f1: {anger: 34.49, disgust: 8.22, fear: 3.74, joy: 49.39, neutral: 74.88, sadness: 21.05, surprise: 45.45}
  - name: bcLSTM, text
    recipe: bclstm
    paper:
      meld:
        weighted_f1: 56.44
        f1: {anger: 42.06, disgust: 21.69, fear: 7.75, joy: 54.31, neutral: 71.63, sadness: 26.92, surprise: 48.15}
  - name: bcLSTM, audio
    recipe: bclstm
    set: {inputs.text: [], inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 39.08
        f1: {anger: 25.85, disgust: 6.06, fear: 2.9, joy: 15.74, neutral: 61.86, sadness: 14.71, surprise: 19.34}
  - name: DialogueRNN, text
    recipe: dialogue-rnn
    paper:
      meld:
        weighted_f1: 57.03
        f1: {anger: 40.59, disgust: 2.04, fear: 8.93, joy: 50.27, neutral: 75.75, sadness: 24.19, surprise: 49.38}
  - name: DialogueRNN, audio
    recipe: dialogue-rnn
    set: {inputs.text: [], inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 41.79
        f1: {anger: 35.18, disgust: 5.13, fear: 5.56, joy: 13.17, neutral: 65.57, sadness: 14.01, surprise: 20.47}
  - name: M2ER, text
    recipe: m2er-text
    paper:
      meld:
        weighted_f1: 60.05
        f1: {anger: 40.45, disgust: 15.24, fear: 5.55, joy: 53.31, neutral: 77.57, sadness: 37.85, surprise: 52.42}
  - name: M2ER, audio
    recipe: m2er
    set: {inputs.text: [], inputs.video: []}
    paper:
      meld:
        weighted_f1: 43.39
        f1: {anger: 31.51, disgust: 9.02, fear: 5.25, joy: 29.08, neutral: 64.84, sadness: 13.06, surprise: 20.13}
  - name: M2ER, video
    recipe: m2er
    set: {inputs.text: [], inputs.audio: []}
    paper:
      meld:
        weighted_f1: 42.73
        f1: {anger: 24.43, disgust: 6.62, fear: 4.54, joy: 22.89, neutral: 63.68, sadness: 20.07, surprise: 29.44}
