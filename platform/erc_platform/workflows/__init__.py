"""What the commands and the jobs do. Each checks all it can before any long work, and starts Ray only if needed."""

from erc_platform.workflows.doctor import doctor
from erc_platform.workflows.extract import extract
from erc_platform.workflows.faces import faces
from erc_platform.workflows.finetune import finetune
from erc_platform.workflows.predict import predict
from erc_platform.workflows.prepare import prepare
from erc_platform.workflows.report import report
from erc_platform.workflows.study import study
from erc_platform.workflows.train import train
from erc_platform.workflows.tune import tune

__all__ = ["doctor", "extract", "faces", "finetune", "predict", "prepare", "report", "study", "train", "tune"]
