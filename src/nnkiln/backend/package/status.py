"""The statuses that the generated C returns."""

import enum

from nnkiln.ir.ops import Fault


class Status(enum.IntEnum):
    """The numbers never change. Each `Fault` has a status of the same name."""

    OK = 0
    BAD_ARGUMENT = 1
    BAD_MAGIC = 2
    BAD_VERSION = 3
    BAD_HASH = 4
    BAD_LENGTH = 5
    BAD_ALIGNMENT = 6
    ARENA_TOO_SMALL = 7
    BAD_CHECKSUM = 8
    BAD_INDEX = 9
    BAD_SIZE = 10
    NO_THREADS = 11
    BAD_PROCESSOR = 12
    BAD_VALUE = 13


MEANINGS = {
    Status.OK: "success",
    Status.BAD_ARGUMENT: "a pointer is not what the call needs, or the model is not set up",
    Status.BAD_MAGIC: "the data is not of the kind that the call takes",
    Status.BAD_VERSION: "the data has another version of its format",
    Status.BAD_HASH: "the data belongs to another model",
    Status.BAD_LENGTH: "the data has the wrong length",
    Status.BAD_ALIGNMENT: "the parameters or the arena are not aligned",
    Status.ARENA_TOO_SMALL: "the arena is too small",
    Status.BAD_CHECKSUM: "the data is damaged",
    **{Status[fault.name]: fault.value for fault in Fault},
    Status.NO_THREADS: "the system would not start a thread",
    Status.BAD_PROCESSOR: "the processor lacks instructions that the code was generated for",
}
