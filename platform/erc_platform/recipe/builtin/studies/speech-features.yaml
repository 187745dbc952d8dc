title: "Speech encoders against the papers' audio features, all under the same ridge classifier"
seeds: 1 # The classifier draws nothing at random.
rows:
  - name: speech
    recipe: speech
  - name: speech-small
    recipe: speech-small
  - name: ComParE
    recipe: speech
    set: {features.compare.kind: compare, inputs.audio: compare}
  - name: DenseNet spectrogram
    recipe: speech
    set: {features.spectrogram.kind: spectrogram, inputs.audio: spectrogram}
  - name: speech, centred by speaker
    recipe: speech
    set: {train.centre_speakers: true}
  - name: ComParE, centred by speaker
    recipe: speech
    set: {features.compare.kind: compare, inputs.audio: compare, train.centre_speakers: true}
