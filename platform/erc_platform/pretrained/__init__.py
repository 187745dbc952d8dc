"""Pretrained models: their names, their downloads and their files."""

from erc_platform.pretrained.models import (
    Pretrained,
    describe,
    locate,
    locate_base,
    locate_recorded,
    on_disk,
    require_peft,
    with_digest,
)
from erc_platform.pretrained.names import HUB_ID, REVISIONS, URL, pinned

__all__ = [
    "HUB_ID",
    "REVISIONS",
    "URL",
    "Pretrained",
    "describe",
    "locate",
    "locate_base",
    "locate_recorded",
    "on_disk",
    "pinned",
    "require_peft",
    "with_digest",
]
