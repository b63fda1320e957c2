"""Turns a model of whole signals into one that takes a block at a time, and keeps its history."""
