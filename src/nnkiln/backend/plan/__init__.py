"""Decides all about the code, as plain data: kernels, tiles, loop orders, buffers and weights."""
