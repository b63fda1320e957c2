"""The core: typed, immutable tensor graphs, and what each op means."""
