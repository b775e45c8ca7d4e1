"""Mining jobs and stored circuits. Nothing outside this package knows Redis."""
