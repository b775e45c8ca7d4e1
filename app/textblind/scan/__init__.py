"""Runs the classifier over a whole catalogue, into a table that survives any interruption."""
