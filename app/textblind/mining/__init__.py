"""Finds where a backbone reads: its lexical heads, its text direction, and which defense works best."""
