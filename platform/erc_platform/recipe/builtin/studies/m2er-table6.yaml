title: "M2ER, table 6: five classes"
reference: M2ER, text
test_rows: {meld: 2610}
set: {ignore_labels: [fear, disgust]}
rows:
  - name: bcLSTM, text + audio
    recipe: bclstm
    set: {inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 60.6
        f1: {anger: 45.9, joy: 52.2, neutral: 77.9, sadness: 11.2, surprise: 49.9}
  - name: DialogueRNN, text
    recipe: dialogue-rnn
    paper:
      meld:
        weighted_f1: 60.8
        f1: {anger: 41.7, joy: 53.7, neutral: 77.8, sadness: 21.2, surprise: 47.7}
  - name: DialogueRNN, audio
    recipe: dialogue-rnn
    set: {inputs.text: [], inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 44.3
        f1: {anger: 34.1, joy: 18.8, neutral: 66.2, sadness: 16, surprise: 16.6}
  - name: DialogueRNN, text + audio
    recipe: dialogue-rnn
    set: {inputs.audio: [compare]}
    paper:
      meld:
        weighted_f1: 61.6
        f1: {anger: 48.2, joy: 53.2, neutral: 77.7, sadness: 20.3, surprise: 48.5}
  - name: M2ER, text
    recipe: m2er-text
    paper:
      meld:
        weighted_f1: 62.9
        f1: {anger: 42.1, joy: 53.2, neutral: 78.6, sadness: 35.9, surprise: 52.3}
  - name: M2ER, audio
    recipe: m2er
    set: {inputs.text: [], inputs.video: []}
    paper:
      meld:
        weighted_f1: 46.7
        f1: {anger: 32.5, joy: 31.0, neutral: 66.1, sadness: 13.6, surprise: 23.2}
  - name: M2ER, video
    recipe: m2er
    set: {inputs.text: [], inputs.audio: []}
    paper:
      meld:
        weighted_f1: 46.3
        f1: {anger: 29.2, joy: 26.0, neutral: 65.7, sadness: 19.5, surprise: 29.6}
  - name: M2ER, text + audio + video
    recipe: m2er
    paper:
      meld:
        weighted_f1: 64.3
        f1: {anger: 45.6, joy: 55.1, neutral: 79.4, sadness: 36.3, surprise: 53.9}
