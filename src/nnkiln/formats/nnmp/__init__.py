"""The NNMP parameter file."""
