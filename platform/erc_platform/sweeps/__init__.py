"""Sweeps: their folders, and the search that fills them."""
