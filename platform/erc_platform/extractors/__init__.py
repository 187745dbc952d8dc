"""Extractors: frozen configs that load into a function from dialogues to a row per utterance."""

from erc_platform.extractors.commonsense import Commonsense
from erc_platform.extractors.compare import ComParE
from erc_platform.extractors.elmo import Elmo
from erc_platform.extractors.face_cnn3d import FaceCnn3d
from erc_platform.extractors.face_frames import FaceFrames
from erc_platform.extractors.faces import Faces
from erc_platform.extractors.knowledge import Knowledge
from erc_platform.extractors.speaker_faces import SpeakerFaces
from erc_platform.extractors.spectrogram import Spectrogram
from erc_platform.extractors.text import Text
from erc_platform.extractors.tokens import Tokens

AnyExtractor = (
    Faces
    | SpeakerFaces
    | FaceFrames
    | FaceCnn3d
    | Spectrogram
    | ComParE
    | Text
    | Tokens
    | Elmo
    | Commonsense
    | Knowledge
)
