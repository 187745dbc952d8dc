# SSEAN-Uni: text and commonsense knowledge, with no media.
extends: ssean
inputs: {audio: [], video: []}
