# `speech` on whisper-base, which is three to four times as fast.
extends: speech
features:
  speech: {model: openai/whisper-base}
