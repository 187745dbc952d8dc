"""Sends plug-ins to Ray's workers, so that every node runs the driver's code whatever it has installed.

The driver's Hugging Face token goes with them. In a runtime environment, Ray would log it and show it in the dashboard.
"""

from __future__ import annotations

import atexit
import importlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_token
from ray import cloudpickle

from erc_platform.plugins.registry import EXTRACTORS, MODELS

_installed: dict[str, bytes] = {}
"""On a worker, the files that it has been sent."""


class WithPlugins:
    """Arrives on a worker as `value`, after the plug-ins have been installed and registered there."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __reduce__(self) -> tuple:
        plugins = [EXTRACTORS.plugins, MODELS.plugins]
        files = {name: data for own in plugins for plugin in own.values() for name, data in plugin.code.files.items()}
        hub_token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        return _unpack, (files, cloudpickle.dumps((plugins, self.value)), hub_token)


def _unpack(files: Mapping[str, bytes], payload: bytes, hub_token: str | None) -> Any:
    if hub_token and hub_token != get_token():
        os.environ["HF_TOKEN"] = hub_token
    if files.items() - _installed.items():  # A worker outlives a call, and the user may have edited a file since.
        _install(files)
    (extractors, models), value = cloudpickle.loads(payload)
    EXTRACTORS.plugins |= extractors
    MODELS.plugins |= models
    return value


def _install(files: Mapping[str, bytes]) -> None:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="erc-plugins-"), ignore_errors=True)
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    packages = {name.partition("/")[0].removesuffix(".py") for name in files}
    for module in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[module]
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    _installed.update(files)
