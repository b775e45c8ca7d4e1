"""The HTTP service. Nothing outside this package knows HTTP."""
