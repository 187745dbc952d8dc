"""Pretrained networks that no dependency provides, built from their published weight files."""
