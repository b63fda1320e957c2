"""Bounds on what a model may ask for, well above what real ones do. Past them comes a refusal."""

MOST_ELEMENTS = 2**31 - 1
"""Of one tensor, so that an index fits 32 bits on any target."""
MOST_RANK = 32
MOST_EVALUATED_BYTES = 1 << 28
"""That one op may create at compile time, beyond a few times the size of its operands."""
