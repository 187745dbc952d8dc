"""The only package that imports Ray."""

import os

# Ray reads this on import. Under `uv run` it would otherwise build a second environment for the workers.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
