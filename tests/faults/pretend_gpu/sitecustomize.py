"""On the PYTHONPATH, this gives each thread that inspects its GPU a pretend one, in any of Ray's processes.

PRETEND_BYTES is its memory, and PRETEND_HELD what each process holds of it from the start.
"""

import contextlib
import os
import sys
import threading
from importlib.machinery import PathFinder
from pathlib import Path

entered, threads = contextlib.ExitStack(), threading.local()


def pretend():
    sys.path.append(str(Path(__file__).parents[2]))
    from pretend_cuda import Card, pretending

    if not vars(threads):
        threads.card = entered.enter_context(pretending(Card(float(os.environ.get("PRETEND_BYTES", 24e9)))))
        threads.card.count(float(os.environ.get("PRETEND_HELD", 0)))


class Finder:
    def find_spec(self, name, path, target=None):
        if name != "erc_platform.hardware.gpu":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def patch(module):
            execute(module)
            inspect = module.inspect_gpu

            def inspect_gpu():
                pretend()
                return inspect()

            inspect_gpu.__module__, inspect_gpu.__qualname__ = name, "inspect_gpu"  # So that Ray sends it by name.
            module.inspect_gpu = inspect_gpu

        spec.loader.exec_module = patch
        return spec


sys.meta_path.insert(0, Finder())
