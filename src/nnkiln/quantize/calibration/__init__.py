"""Calibration data, and what a model computes from it."""
