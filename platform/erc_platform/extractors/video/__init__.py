"""Extractors that read the picture, and the face detection, tracking and recognition that they use."""
