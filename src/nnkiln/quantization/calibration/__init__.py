"""Calibration: reads sample data, and observes the ranges that it gives a model's tensors."""
