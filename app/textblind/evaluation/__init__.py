"""Measures the defenses on labelled images."""
