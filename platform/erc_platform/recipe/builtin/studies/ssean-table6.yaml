title: "SSEAN, table 6: all modalities, on IEMOCAP"
reference: SSEAN-Multi
# The recipes have the paper's settings for MELD. These are its settings for IEMOCAP.
set_by_corpus:
  iemocap:
    train.learning_rate: 3e-4
    model: {text_size: 100, audio_size: 100, video_size: 100, knowledge_size: 100}
rows:
  - name: DialogueRNN [9]
    paper:
      iemocap:
        weighted_f1: 62.89
        accuracy: 63.52
        f1: {hap: 32.2, sad: 80.26, neu: 57.89, ang: 62.82, exc: 73.87, fru: 59.76}
  - name: Emocaps [10]
    paper:
      iemocap:
        weighted_f1: 71.77
        f1: {hap: 71.91, sad: 85.06, neu: 64.48, ang: 68.99, exc: 78.41, fru: 66.78}
  - name: DialogueGCN [14]
    paper:
      iemocap:
        weighted_f1: 64.108
        accuracy: 65.25
        f1: {hap: 42.75, sad: 84.54, neu: 63.54, ang: 64.19, exc: 63.08, fru: 66.99}
  - name: MMGCN [49]
    paper:
      iemocap:
        weighted_f1: 62.89
        accuracy: 63.22
        f1: {hap: 51.57, sad: 80.48, neu: 57.69, ang: 53.95, exc: 72.81, fru: 57.33}
  - name: MM-DFN [16]
    paper:
      iemocap:
        weighted_f1: 68.18
        accuracy: 68.21
        f1: {hap: 42.22, sad: 78.98, neu: 66.42, ang: 69.77, exc: 75.56, fru: 66.33}
  - name: BiF-BiAGRU [50]
    paper:
      iemocap:
        weighted_f1: 63.00
        accuracy: 62.80
        f1: {hap: 54.50, sad: 72.70, neu: 59.40, ang: 61.00, exc: 66.60, fru: 61.60}
  - name: SSEAN-Multi
    recipe: ssean
    paper:
      iemocap:
        weighted_f1: 73.94
        accuracy: 73.91
        f1: {hap: 73.72, sad: 87.10, neu: 69.09, ang: 68.39, exc: 79.78, fru: 68.54}
