"""Algorithms that multiply or load less, each guarded so that it keeps the meaning."""
