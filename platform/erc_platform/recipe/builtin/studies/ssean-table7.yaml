title: "SSEAN, table 7: all modalities, on MELD"
reference: SSEAN-Multi
test_rows: {meld: 2610}
rows:
  - name: DialogueRNN [9]
    paper:
      meld:
        weighted_f1: 57.66
        accuracy: 60.31
        f1: {neutral: 76.97, surprise: 47.69, sadness: 20.41, joy: 50.92, anger: 45.52}
  - name: Emocaps [10]
    paper:
      meld:
        weighted_f1: 64.00
        f1: {neutral: 77.12, surprise: 63.19, fear: 3.03, sadness: 42.52, joy: 57.50, disgust: 7.69, anger: 57.54}
  - name: DialogueGCN [14]
    paper:
      meld:
        weighted_f1: 54.70
        accuracy: 54.90
        f1: {neutral: 72.10, surprise: 41.70, fear: 2.80, sadness: 21.80, joy: 44.20, disgust: 6.70, anger: 36.50}
  - name: MMGCN [49]
    paper:
      meld:
        weighted_f1: 57.66
        accuracy: 60.31
        f1: {neutral: 76.97, surprise: 47.69, sadness: 20.41, joy: 50.92, anger: 45.52}
  - name: MM-DFN [16]
    paper:
      meld:
        weighted_f1: 60.80
        accuracy: 60.80
        f1: {neutral: 77.76, surprise: 50.69, fear: 8.00, sadness: 38.50, joy: 54.70, disgust: 11.80, anger: 43.50}
  - name: UniF-BiAGRU [50]
    paper:
      meld:
        weighted_f1: 58.10
        accuracy: 60.30
        f1: {neutral: 76.40, surprise: 49.70, fear: 11.50, sadness: 27.00, joy: 52.40, disgust: 14.00, anger: 39.40}
  - name: SSEAN-Multi
    recipe: ssean
    paper:
      meld:
        weighted_f1: 66.43
        accuracy: 67.04
        f1: {neutral: 80.02, surprise: 58.80, fear: 27.27, sadness: 41.40, joy: 64.40, disgust: 36.07, anger: 52.28}
