"""Attacks with writing and with gradients."""
