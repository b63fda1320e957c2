"""A model's identity: the hash that ties a saved state to the model that saved it.

A saved state has to open in every later release, with any engine and target. So no decision of the
compiler enters the hash, and its definition in `docs/generated-c.md` may never change.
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
    data: files.Contents, companions: Iterable[Path], options: ModelOptions, states: Iterable[State]
) -> int:
    """Hash the files and options. Shapes and signatures count only through the `states`."""
    pinned = {name: np.asarray(value, "<f8").tobytes() for name, value in options.constants.items()}
    facts = [
        files.sha256(data).hex(),
        sorted(files.file_sha256(path).hex() for path in companions),
        sorted(options.state.items()),
        sorted((name, hashlib.sha256(numbers).hexdigest()) for name, numbers in pinned.items()),
        [(_hashed_name(x.name, data), x.initial.dtype.name, x.initial.shape) for x in states],
    ]
    return _hashed(facts)


def streamed_identity(offline: int, dim: str, states: Iterable[State]) -> int:
    """That of a model's streaming form. The size of a block is no part of it."""
    return _hashed(
        [offline, dim, [(x.name, x.initial.dtype.name, x.initial.shape) for x in states]]
    )


def _hashed(facts: object) -> int:
    digest = hashlib.sha256(json.dumps(facts, separators=(",", ":")).encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _hashed_name(name: str, data: files.Contents) -> str:
    r"""Frontends escape a non-UTF-8 byte like `\xe4`, but the hash is defined with U+FFFD there."""

    def replaced(escapes: re.Match[str]) -> str:
        return bytes.fromhex(escapes[0].replace("\\x", "")).decode(errors="replace")

    is_escaped = "\\x" in name and data.find(name.encode()) < 0
    return re.sub(r"(\\x[89a-f][0-9a-f])+", replaced, name) if is_escaped else name
