"""The functions that the package exports."""

from __future__ import annotations

from typing import Unpack

from nnkiln.request import ModelLike, ModelOptions, Request
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.runner import Runner


def interpret(model: ModelLike, **options: Unpack[ModelOptions]) -> Runner:
    """Like `compile`, but the model runs in NumPy, as it was imported, with no C compiler."""
    return InterpretedRunner(Request.of(model, options))
