"""Results on disk: runs, sweeps and studies, and their scores."""

from erc_platform.runs.run import Run

__all__ = ["Run"]
