title: "SSEAN, table 9: modalities, each with commonsense"
reference: Text
test_rows: {meld: 2610}
# The recipes have the paper's settings for MELD. These are its settings for IEMOCAP.
set_by_corpus:
  iemocap:
    train.learning_rate: 3e-4
    model: {text_size: 100, audio_size: 100, video_size: 100, knowledge_size: 100}
rows:
  - name: Text
    recipe: ssean
    set: {inputs.audio: [], inputs.video: []}
    paper:
      meld: {weighted_f1: 66.17, accuracy: 66.42}
      iemocap: {weighted_f1: 72.12, accuracy: 72.23}
  - name: Text + video
    recipe: ssean
    set: {inputs.audio: []}
    paper:
      meld: {weighted_f1: 65.68, accuracy: 65.54}
      iemocap: {weighted_f1: 73.36, accuracy: 73.32}
  - name: Text + audio
    recipe: ssean
    set: {inputs.video: []}
    paper:
      meld: {weighted_f1: 65.85, accuracy: 66.73}
      iemocap: {weighted_f1: 73.14, accuracy: 73.19}
  - name: Text + audio + video
    recipe: ssean
    paper:
      meld: {weighted_f1: 66.43, accuracy: 67.04}
      iemocap: {weighted_f1: 73.94, accuracy: 73.91}
