title: "M2ER, table 7: fusions"
reference: Parts 1 and 2
test_rows: {meld: 2610}
rows:
  - name: Concatenation
    recipe: m2er
    set: {model.fusion: concat}
    paper:
      meld:
        weighted_f1: 60.74
        f1: {anger: 41.81, disgust: 11.63, fear: 7.10, joy: 54.37, neutral: 77.84, sadness: 40.09, surprise: 53.41}
  - name: Part 1
    recipe: m2er
    set: {model.fusion: interaction}
    paper:
      meld:
        weighted_f1: 61.40
        f1: {anger: 41.99, disgust: 15.83, fear: 7.90, joy: 55.07, neutral: 78.52, sadness: 40.39, surprise: 53.86}
  - name: Parts 1 and 2
    recipe: m2er
    set: {model.fusion: attention}
    paper:
      meld:
        weighted_f1: 62.83
        f1: {anger: 43.75, disgust: 16.93, fear: 9.62, joy: 56.63, neutral: 80.11, sadness: 41.67, surprise: 54.14}
