"""Times nnkiln beside the established runtimes."""
