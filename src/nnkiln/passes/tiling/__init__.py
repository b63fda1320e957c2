"""Runs chains of ops a few rows at a time, so that their data stays small."""
