"""Facts about a graph that passes need, and that change nothing in it."""
