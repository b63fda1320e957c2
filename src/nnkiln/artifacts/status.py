"""The statuses that the generated C returns."""

from nnkiln.ir.ops import Fault

STATUSES = {
    "OK": "success",
    "BAD_ARGUMENT": "a pointer is not what the call needs, or the model is not set up",
    "BAD_MAGIC": "the data is not of the kind that the call takes",
    "BAD_VERSION": "the data has another version of its format",
    "BAD_HASH": "the data belongs to another model",
    "BAD_LENGTH": "the data has the wrong length",
    "BAD_ALIGNMENT": "the parameters or the arena are not aligned",
    "ARENA_TOO_SMALL": "the arena is too small",
    "BAD_CHECKSUM": "the data is damaged",
    **{fault.name: fault.value for fault in Fault},
}
"""Each name and its meaning. A status's number is its position, which never changes."""
