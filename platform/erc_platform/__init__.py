"""Emotion recognition in conversation, from raw video to a scored model."""
