"""The files that nnkiln reads or writes, apart from importing a model."""
