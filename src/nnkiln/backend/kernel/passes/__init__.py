"""Transformations of the kernel IR. `backend/emit.py` runs them."""
