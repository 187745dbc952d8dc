"""Labels new conversations with a trained run. It needs neither Ray nor a store."""

from erc_platform.predict.predictor import Predictor

__all__ = ["Predictor"]
