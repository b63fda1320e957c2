"""The statuses that the generated C returns."""

import enum
from typing import Self

from nnkiln.ir.ops import Fault


class Status(enum.IntEnum):
    """The numbers never change. Each `Fault` has a status of the same name."""

    meaning: str

    def __new__(cls, number: int, meaning: str = "") -> Self:
        status = int.__new__(cls, number)
        status._value_, status.meaning = number, meaning
        return status

    OK = 0, "success"
    BAD_ARGUMENT = 1, "a pointer is not what the call needs, or the model is not set up"
    BAD_MAGIC = 2, "the data is not of the kind that the call takes"
    BAD_VERSION = 3, "the data has another version of its format"
    BAD_HASH = 4, "the data belongs to another model"
    BAD_LENGTH = 5, "the data has the wrong length"
    BAD_ALIGNMENT = 6, "the parameters or the arena are not aligned"
    ARENA_TOO_SMALL = 7, "the arena is too small"
    BAD_CHECKSUM = 8, "the data is damaged"
    BAD_INDEX = 9, Fault.BAD_INDEX.value
    BAD_SIZE = 10, Fault.BAD_SIZE.value
    NO_THREADS = 11, "the system would not start a thread"
    BAD_PROCESSOR = 12, "the processor lacks instructions that the code was generated for"
    BAD_VALUE = 13, Fault.BAD_VALUE.value
    TOO_LONG = 14, Fault.TOO_LONG.value
    CACHE_FULL = 15, Fault.CACHE_FULL.value
    CACHE_MISMATCH = 16, Fault.CACHE_MISMATCH.value
