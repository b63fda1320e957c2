"""Reads the user's files, and writes ours without losing any of theirs."""

from nnkiln.support.files.access import attempting, note_inputs, read, session
from nnkiln.support.files.outputs import (
    Recognizer,
    check_folder,
    check_output,
    head,
    recognized,
    remove,
    staged,
    write,
)

__all__ = [
    "Recognizer",
    "attempting",
    "check_folder",
    "check_output",
    "head",
    "note_inputs",
    "read",
    "recognized",
    "remove",
    "session",
    "staged",
    "write",
]
