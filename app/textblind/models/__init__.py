"""Checkpoints in; one vision tower, one text encoder and their preprocessing out."""
