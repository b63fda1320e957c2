"""Algorithms that multiply or load less, each with a guard for data on which it would be wrong."""
