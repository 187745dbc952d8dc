title: "SSEAN, table 8: ablations"
reference: SSEAN-Uni
test_rows: {meld: 2610}
# The recipes have the paper's settings for MELD. These are its settings for IEMOCAP.
set_by_corpus:
  iemocap:
    train.learning_rate: 3e-4
    model: {text_size: 100, audio_size: 100, video_size: 100, knowledge_size: 100}
rows:
  - name: No screening
    recipe: ssean-uni
    set: {model.screening: false}
    paper:
      meld: {weighted_f1: 62.04, accuracy: 63.35}
      iemocap: {weighted_f1: 70.69, accuracy: 70.57}
  - name: No speaker identity
    recipe: ssean-uni
    set: {model.speaker_identity: false}
    paper:
      meld: {weighted_f1: 64.69, accuracy: 65.41}
      iemocap: {weighted_f1: 71.48, accuracy: 71.26}
  - name: No speaker vector
    recipe: ssean-uni
    set: {model.speaker_vector: false}
    paper:
      meld: {weighted_f1: 63.22, accuracy: 64.03}
      iemocap: {weighted_f1: 69.82, accuracy: 69.53}
  - name: No scene vector
    recipe: ssean-uni
    set: {model.scene_vector: false}
    paper:
      meld: {weighted_f1: 53.24, accuracy: 56.82}
      iemocap: {weighted_f1: 35.40, accuracy: 37.79}
  - name: SSEAN-Uni
    recipe: ssean-uni
    paper:
      meld: {weighted_f1: 66.12, accuracy: 66.56}
      iemocap: {weighted_f1: 72.12, accuracy: 72.23}
