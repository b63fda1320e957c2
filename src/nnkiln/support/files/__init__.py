"""Reads the user's files, and writes ours without losing any of theirs."""

from nnkiln.support.files.access import attempting, inputs, note_inputs, read, session
from nnkiln.support.files.mappings import (
    Contents,
    check_unchanged,
    chunks,
    contents,
    file_sha256,
    mapped,
    mapping,
    release_pages,
    sha256,
)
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
    "Contents",
    "Recognizer",
    "attempting",
    "check_folder",
    "check_output",
    "check_unchanged",
    "chunks",
    "contents",
    "file_sha256",
    "head",
    "inputs",
    "mapped",
    "mapping",
    "note_inputs",
    "read",
    "recognized",
    "release_pages",
    "remove",
    "session",
    "sha256",
    "staged",
    "write",
]
