"""An object file for Windows' linkers that holds one array of bytes, for any processor.

It is how weights get into a program that MSVC builds, since that compiler cannot include a file.
"""

from __future__ import annotations

import struct

DATA_OFFSET = 64
"""Where the array starts in the file. It has this alignment in the program too."""

_FILE = struct.Struct("<HHIIIHH")
_SECTION = struct.Struct("<8sIIIIIIHHI")
_SYMBOL = struct.Struct("<IIIhHBB")
_NAME = b".rdata$w"
"""The linker appends a section to the one that its name has before the `$`."""
_READ_ONLY_DATA, _ALIGNED_TO_64, _EXTERNAL = 0x40000040, 0x00700000, 2
_PREFIXES = ("", "_")
"""32-bit x86 puts an underscore before the names of C."""


def header(size: int) -> bytes:
    """What goes before an array of `size` bytes."""
    file = _FILE.pack(0, 1, 0, DATA_OFFSET + size, len(_PREFIXES), 0, 0)
    flags = _READ_ONLY_DATA | _ALIGNED_TO_64
    section = _SECTION.pack(_NAME, 0, 0, size, DATA_OFFSET, 0, 0, 0, 0, flags)
    return (file + section).ljust(DATA_OFFSET, b"\0")


def trailer(symbol: str) -> bytes:
    """What goes after the array, and names it: the tables of symbols and of strings."""
    symbols = strings = b""
    for prefix in _PREFIXES:
        symbols += _SYMBOL.pack(0, 4 + len(strings), 0, 1, 0, _EXTERNAL, 0)
        strings += f"{prefix}{symbol}\0".encode()
    return symbols + struct.pack("<I", 4 + len(strings)) + strings


def unwrapped(data: memoryview) -> memoryview:
    """The array of a file that starts with our `header`. Any other file is given back whole."""
    size = int.from_bytes(data[8:12], "little") - DATA_OFFSET
    is_ours = size >= 0 and data[:DATA_OFFSET] == header(size)
    return data[DATA_OFFSET : DATA_OFFSET + size] if is_ours else data
