"""Replaces the float arithmetic between quantised tensors by integers, alike on every target."""
