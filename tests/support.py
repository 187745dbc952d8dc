"""Runs the command as a user does, and what else the tests share."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from erc_platform.cli import app
from erc_platform.io.media import read_video

ROOT = Path(__file__).resolve().parents[1]
ERC = [sys.executable, "-m", "erc_platform"]


def unavailable(reason):
    """CI has everything, so there a missing oracle is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def read_frames(segment, every, max_seconds):
    return ((frame.number, frame.picture()) for frame in read_video(segment, max_seconds) if frame.number % every == 0)


def erc(*args):
    """In this process. If it fails, pytest shows its messages with the failure."""
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    if result.exit_code:
        logging.getLogger(__name__).warning(result.stderr)
    return result


def refusal(*args, remarks=0):
    """The one line with which a command refuses its input, after so many remarks of the corpus's reader."""
    result = erc(*args)
    assert result.exit_code == 2, result.output
    (line,) = result.stderr.splitlines()[remarks:]
    return line


def run(*command, env=None, cwd=None, status=0):
    """In a process of its own; returns all that it printed."""
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@contextlib.contextmanager
def started(*command, log, env=None, cwd=None):
    """A process in a group of its own, all of which is killed with SIGKILL at the end."""
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, process, log):
    deadline = time.monotonic() + 300
    while not (outcome := condition()):
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.02)
    return outcome
