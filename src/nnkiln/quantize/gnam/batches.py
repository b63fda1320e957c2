"""Tensors whose batch is the vectors of an inference, and the moving of their elements.

An op is run on numbers that stand for its operands' elements. That tells what goes where, and
whether each vector is treated like the others and kept apart from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from nnkiln.ir.types import F64, Array
from nnkiln.quantize.gnam.signals import Form
from nnkiln.support.errors import NnkilnError


class Batch(NamedTuple):
    """A tensor whose elements are in the order `[outer, vectors, inner]`."""

    form: Form
    shape: tuple[int, ...]
    inner: int


Operand: TypeAlias = Batch | Array


def as_vectors(x: Array, vectors: int, inner: int) -> Array:
    """`[..., vectors, elements]` from a last axis in the order of a `Batch`."""
    lead = x.shape[:-1]
    return x.reshape(*lead, -1, vectors, inner).swapaxes(-2, -3).reshape(*lead, vectors, -1)


class Gathering(NamedTuple):
    """For each tap and each element of a result, an element of the forms laid end to end."""

    forms: Sequence[Form]
    taps: Array
    inner: int

    def tap(self, number: int) -> Form:
        rows, parts = self.taps[number], []
        for form in self.forms:
            if np.any(inside := (rows >= 0) & (rows < form.size)):
                parts.append(form.take(np.where(inside, rows, -1)))
            rows = rows - form.size
        return reduce(Form.__add__, parts)


def gather(
    operands: Sequence[Operand], vectors: int, arrange: Callable[..., Sequence[Array] | Array]
) -> Gathering:
    """`arrange` takes an array for each operand, and gives one for each tap."""
    forms: list[Form] = []
    numbered = []
    for operand in operands:
        first = sum(form.size for form in forms)
        if isinstance(operand, Batch):
            outer, rest = np.divmod(np.arange(math.prod(operand.shape)), vectors * operand.inner)
            owners, within = np.divmod(rest, operand.inner)
            form, rows = operand.form, outer * operand.inner + within
        else:
            numbers, rows = np.unique(operand.astype(F64), return_inverse=True)
            form, owners = Form(numbers), np.array(vectors)  # a constant belongs to no vector
        forms.append(form)
        numbered.append(((first + rows) * (vectors + 1) + owners).reshape(operand.shape))

    found = np.asarray(arrange(*numbered))
    found = found.reshape(len(found), -1)
    width, spare = divmod(found.shape[1], vectors)
    for inner in (n for n in range(1, width + 1) if not spare and width % n == 0):
        rows, owners = np.divmod(as_vectors(found, vectors, inner), vectors + 1)
        is_apart = np.all((owners == np.arange(vectors)[:, None]) | (owners == vectors))
        if is_apart and np.all(rows == rows[:, :1]):
            return Gathering(forms, rows[:, 0], inner)
    raise NnkilnError(
        f"it mixes the {vectors} vectors of the batch, or treats them differently",
        "export the model with a batch of 1",
    )
