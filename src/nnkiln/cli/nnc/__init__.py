"""The `nnc` command: the flags and the files of the nnc compiler of Samsung's ONE."""
