"""A checksum within a text file, which tells whether a user has edited it since we wrote it.

It covers the words and the model's name. So other line ends or a byte-order mark do not break it,
and the file of another model in the same folder does not count as this one's.
"""

from __future__ import annotations

import re
import zlib

BLANK = "nnkiln-seal-00000000"
"""A template has this where the seal goes."""
_SEAL = re.compile(r"nnkiln-seal-[0-9a-f]{8}")


def sealed(text: str, stem: str) -> str:
    checksum = zlib.crc32(" ".join((stem, *text.split())).encode(errors="replace"))
    return text.replace(BLANK, f"{BLANK[:-8]}{checksum:08x}")


def is_intact(text: str, stem: str) -> bool:
    blank, seals = _SEAL.subn(BLANK, text)
    return seals > 0 and sealed(blank, stem) == text
