"""Zero-shot classification in three steps: prepare, forward and score."""
