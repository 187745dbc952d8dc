"""Extractors that read the sound."""
