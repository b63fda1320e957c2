"""Runs models from Python, in NumPy or through compiled C."""
