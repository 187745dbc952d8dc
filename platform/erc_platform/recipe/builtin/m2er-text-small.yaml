# M2ER's text model on a frozen roberta-base.
extends: m2er-text
features:
  text: {model: FacebookAI/roberta-base}
inputs: {text: [text]}
