"""Tracks the batch axis through data movement. GNAM calls the batch's items "vectors".

An op is evaluated on arrays of element numbers instead of data. The result shows where each element
goes, and whether the op treats all vectors alike and keeps them separate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from nnkiln.ir.types import F64, Array
from nnkiln.quantization.gnam.signals import Form
from nnkiln.support.errors import NnkilnError


class Batch(NamedTuple):
    """A tensor in the row-major order `[outer, vectors, inner]`. `form` computes one vector."""

    form: Form
    shape: tuple[int, ...]
    inner: int


Operand: TypeAlias = Batch | Array


def as_vectors(x: Array, vectors: int, inner: int) -> Array:
    """Rearrange a last axis that is in the order of a `Batch` into `[..., vectors, elements]`."""
    lead = x.shape[:-1]
    return x.reshape(*lead, -1, vectors, inner).swapaxes(-2, -3).reshape(*lead, vectors, -1)


class Gathering(NamedTuple):
    """An index map: `taps[t, i]` is the element of the joined `forms` that tap `t` of `i` reads."""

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
    """Find the index map of `arrange`, which takes an array per operand and gives one per tap."""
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
