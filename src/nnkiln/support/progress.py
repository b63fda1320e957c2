"""Names the stages of long work, for a command line that wants to show them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Stage: TypeAlias = AbstractContextManager[object]

display: ContextVar[Callable[[str], Stage]] = ContextVar("display", default=nullcontext)


def stage(title: str) -> Stage:
    """Show `title`, such as "importing model.onnx", while the block runs. It must not print."""
    return display.get()(title)
