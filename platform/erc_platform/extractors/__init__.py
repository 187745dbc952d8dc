"""Extractors: frozen configs that load into a function from dialogues to a row per utterance."""

from erc_platform.extractors.audio.compare import ComParE
from erc_platform.extractors.audio.spectrogram import Spectrogram
from erc_platform.extractors.audio.speech import Speech
from erc_platform.extractors.precomputed import Precomputed
from erc_platform.extractors.text.commonsense import Commonsense
from erc_platform.extractors.text.elmo import Elmo
from erc_platform.extractors.text.encoder import Text
from erc_platform.extractors.text.knowledge import Knowledge
from erc_platform.extractors.text.tokens import Tokens
from erc_platform.extractors.video.face_cnn3d import FaceCnn3d
from erc_platform.extractors.video.face_frames import FaceFrames
from erc_platform.extractors.video.faces import Faces
from erc_platform.extractors.video.speaker_faces import SpeakerFaces

BUILT_IN = (
    Faces,
    SpeakerFaces,
    FaceFrames,
    FaceCnn3d,
    Spectrogram,
    ComParE,
    Speech,
    Text,
    Tokens,
    Elmo,
    Commonsense,
    Knowledge,
    Precomputed,
)
