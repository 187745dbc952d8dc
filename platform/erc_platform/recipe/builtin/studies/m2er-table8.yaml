title: "M2ER, table 8: video with and without speaker recognition"
reference: Every face
test_rows: {meld: 2610}
set: {inputs.text: [], inputs.audio: []}
rows:
  - name: Every face
    recipe: m2er
    set: {features.faces.crop: all, features.face_frames.input: faces}
    paper:
      meld:
        weighted_f1: 40.05
        f1: {anger: 22.64, disgust: 5.41, fear: 3.32, joy: 23.07, neutral: 60.34, sadness: 14.15, surprise: 24.16}
  - name: The speaker's face
    recipe: m2er
    paper:
      meld:
        weighted_f1: 42.73
        f1: {anger: 24.43, disgust: 6.62, fear: 4.54, joy: 22.89, neutral: 63.68, sadness: 20.07, surprise: 29.44}
