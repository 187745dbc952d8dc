"""Extractors that read the transcript."""
