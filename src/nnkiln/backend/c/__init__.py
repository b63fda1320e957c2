"""Prints the kernel IR as C, with the helpers that it uses."""
