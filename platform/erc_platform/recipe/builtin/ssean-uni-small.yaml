# SSEAN-Uni on the models of ssean-small.
extends: ssean-small
inputs: {audio: [], video: []}
