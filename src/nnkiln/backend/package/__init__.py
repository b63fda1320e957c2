"""The files that nnkiln writes: the header, the C source and the parameter file."""
