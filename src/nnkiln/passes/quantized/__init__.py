"""Finds the integer arithmetic in a quantised model, and fits it to the target."""
