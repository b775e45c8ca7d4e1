"""Mining jobs, stored circuits and stored policies. Nothing outside this package knows Redis."""
