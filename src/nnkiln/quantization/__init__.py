"""Turns float models into integer ones: as QDQ ONNX, or as GNAM layers."""
