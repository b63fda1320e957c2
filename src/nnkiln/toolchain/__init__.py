"""Finds and runs C compilers and emulators, and keeps their results in a cache."""
