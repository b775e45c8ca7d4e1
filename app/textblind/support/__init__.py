"""Plumbing that knows nothing of models: files, budgets, logs and progress."""
