"""Checks compiled C against the interpreter, and against the format's own runtime."""
