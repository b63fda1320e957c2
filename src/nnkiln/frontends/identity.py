"""The number that marks a model's saved states.

A saved state has to open in every later release, with any engine and target. So nothing that the
compiler decides goes into the number, and its recipe, in `docs/generated-c.md`, may never change.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnkiln.frontends.options import ModelOptions
from nnkiln.support import files

if TYPE_CHECKING:
    from nnkiln.ir.model import State


def identity(
    data: bytes, companions: Iterable[Path], options: ModelOptions, states: Iterable[State]
) -> int:
    """Shapes and signatures count only through the `states` that they lead to."""
    pinned = {name: np.asarray(value, "<f8").tobytes() for name, value in options.constants.items()}
    facts = [
        hashlib.sha256(data).hexdigest(),
        sorted(map(_file_digest, companions)),
        sorted(options.state.items()),
        sorted((name, hashlib.sha256(numbers).hexdigest()) for name, numbers in pinned.items()),
        [(_recipe_name(x.name, data), x.initial.dtype.name, x.initial.shape) for x in states],
    ]
    digest = hashlib.sha256(json.dumps(facts, separators=(",", ":")).encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _recipe_name(name: str, data: bytes) -> str:
    r"""Frontends spell a byte that is not UTF-8 like `\xe4`, and the recipe has U+FFFD for it."""

    def replaced(escapes: re.Match[str]) -> str:
        return bytes.fromhex(escapes[0].replace("\\x", "")).decode(errors="replace")

    is_escaped = "\\x" in name and name.encode() not in data
    return re.sub(r"(\\x[89a-f][0-9a-f])+", replaced, name) if is_escaped else name


def _file_digest(path: Path) -> str:
    with files.attempting(f"read {path}"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
