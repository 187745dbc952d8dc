title: "M2ER, table 5: seven classes"
reference: M2ER, text
test_rows: {meld: 2610}
rows:
  - name: bcLSTM, text + audio
    recipe: bclstm
    set: {inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 59.25
        f1: {anger: 43.39, disgust: 23.66, fear: 9.38, joy: 54.48, neutral: 76.67, sadness: 24.34, surprise: 51.04}
  - name: DialogueRNN, text + audio
    recipe: dialogue-rnn
    set: {inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 60.25
        f1: {anger: 43.65, disgust: 7.89, fear: 11.68, joy: 54.40, neutral: 77.44, sadness: 34.59, surprise: 52.51}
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
        f1: {anger: 24.43, disgust: 6.62, fear: 4.54, joy: 24.89, neutral: 63.68, sadness: 20.07, surprise: 29.44}
  - name: M2ER, text + audio + video
    recipe: m2er
    paper:
      meld:
        weighted_f1: 62.83
        f1: {anger: 43.75, disgust: 16.93, fear: 9.62, joy: 56.63, neutral: 80.11, sadness: 41.67, surprise: 54.14}
