"""The image tower, the text encoder and their preprocessing."""
