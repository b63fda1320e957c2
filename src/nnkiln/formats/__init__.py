"""File formats: parameter files, saved state, GNAM, Kaldi archives, tensors and ONNX output."""
