"""Reads the user's files, and remembers which they were, so that no output replaces one."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from nnkiln.support.errors import NnkilnError
from nnkiln.support.limits import within_memory


@dataclass
class _Session:
    cleanup: ExitStack
    inputs: set[Path] = field(default_factory=set)


_session: ContextVar[_Session] = ContextVar("session")


@contextmanager
def session() -> Iterator[None]:
    """The scope of one command. No output may overwrite a file that was read in this scope."""
    with ExitStack() as cleanup:
        cleanup.callback(_session.reset, _session.set(_Session(cleanup)))
        yield


def note_inputs(paths: Iterable[Path]) -> None:
    """Protect these inputs from being overwritten, although `read` has not been called on them."""
    if current := _session.get(None):
        current.inputs.update(paths)


def inputs() -> set[Path]:
    current = _session.get(None)
    return current.inputs if current else set()


def reserve_stdout() -> None:
    """Send the session's further messages to stderr, since a file is being written to stdout."""
    if current := _session.get(None):
        current.cleanup.enter_context(redirect_stdout(sys.stderr))


@contextmanager
def attempting(action: str, *hints: str) -> Iterator[None]:
    """Report an `OSError` raised inside as "cannot <action>: <the system's reason>"."""
    try:
        with within_memory():
            yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise NnkilnError(f"cannot {action}: {reason}", *hints) from error


def read(path: Path) -> bytes:
    note_inputs([path])
    with attempting(f"read {path}", "check the path, and that it names a file you may read"):
        return path.read_bytes()
