"""What the commands and the Python API do.

Each workflow checks all it can before any long work, starts Ray only if it needs it, and returns a result.
"""
