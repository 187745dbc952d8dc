"""Finds faces, follows them through a clip, and tells whose they are."""
