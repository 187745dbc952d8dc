title: "SSEAN, tables 4 and 5: text and commonsense"
reference: SSEAN-Uni
test_rows: {meld: 2610}
# The recipes have the paper's settings for MELD. These are its settings for IEMOCAP.
set_by_corpus:
  iemocap:
    train.learning_rate: 3e-4
    model: {text_size: 100, audio_size: 100, video_size: 100, knowledge_size: 100}
rows:
  - name: COSMIC [20]
    paper:
      meld: {weighted_f1: 65.21}
      iemocap: {weighted_f1: 65.28}
  - name: CauAIN [44]
    paper:
      meld: {weighted_f1: 65.46}
      iemocap: {weighted_f1: 67.61}
  - name: TodKat [21]
    paper:
      meld: {weighted_f1: 65.47}
      iemocap: {weighted_f1: 61.33}
  - name: SKAIG [45]
    paper:
      meld: {weighted_f1: 65.18}
      iemocap: {weighted_f1: 66.96}
  - name: EmotionIC [46]
    paper:
      meld: {weighted_f1: 66.32}
      iemocap: {weighted_f1: 69.44}
  - name: MKFM [47]
    paper:
      meld: {weighted_f1: 65.66}
      iemocap: {weighted_f1: 68.88}
  - name: InstructERC [48]
    paper:
      meld: {weighted_f1: 69.27}
      iemocap: {weighted_f1: 71.39}
  # The mean of table 5's five seeds; table 4 gives one of them.
  - name: SSEAN-Uni
    recipe: ssean-uni
    paper:
      meld: {weighted_f1: 66.13}
      iemocap: {weighted_f1: 72.13}
