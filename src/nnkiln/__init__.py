"""nnkiln compiles neural networks ahead of time to C."""
