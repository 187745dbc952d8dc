"""On the PYTHONPATH, this makes FFmpeg crash on files named crash.mp4, and hang on those named hang.mp4.

An upload has no name, so it does the same if it begins with one of those.
"""

import os
import resource
import signal
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path


class Faults:
    def find_spec(self, name, path, target=None):
        if name != "av":
            return None
        spec = PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def patch(av):
            execute(av)
            real = av.open

            def faulty(file, *args, **kwargs):
                name = str(file)
                if name.endswith("/upload"):
                    name = Path(name).read_bytes()[:9].decode("latin-1").strip()
                if name.endswith("crash.mp4"):
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    os.kill(os.getpid(), signal.SIGSEGV)
                if name.endswith("hang.mp4"):
                    time.sleep(600)
                return real(file, *args, **kwargs)

            av.open = faulty

        spec.loader.exec_module = patch
        return spec


sys.meta_path.insert(0, Faults())
