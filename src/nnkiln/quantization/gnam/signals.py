"""The IR between a float graph and GNAM layers: their structure, but still in real numbers.

A `Signal` is a vector that is stored in the image. Every other tensor is a `Form`, an affine
function of signals, so that movement and linear arithmetic fold into the next layer's weights. For
example, `relu(2 * x[::-1] + 1)` is one signal, whose definition is a form with one `Pick` of `x`,
and whose curve is ReLU. Both describe one vector of the batch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnkiln.formats.gnam.records import Fragment, Pooling, count_positions
from nnkiln.ir.tracing import current_origin
from nnkiln.ir.types import F32, Array
from nnkiln.support.errors import require

Curve: TypeAlias = Callable[[Array], Array]
"""A function of one number, applied to each element."""
Samples: TypeAlias = Mapping["Signal", Array]
"""The float values of signals, with a row for each vector."""

_MAX_WEIGHTS = 1 << 26
_MAX_PICKS = 4
"""The most picks of one signal in a form. Any more are merged into a matrix."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A stored vector, `curve(definition)`. An input or a state has no definition."""

    size: int
    definition: Form | Product | Conv1d | None = None
    curve: Curve | None = None
    used: Array | None = None
    """The positions of the live elements, if the others are only padding."""
    origin: tuple[str, ...] = field(default_factory=current_origin.get)

    @property
    def sources(self) -> tuple[Signal, ...]:
        return self.definition.sources if self.definition else ()

    @property
    def label(self) -> str:
        return f"layer '{self.origin[-1]}'" if self.origin else "a layer"


class Pick(NamedTuple):
    """A scaled gather, `gain * signal[places]`. Where the gain is zero, the place is arbitrary."""

    signal: Signal
    places: Array
    gain: Array

    @property
    def is_in_place(self) -> bool:
        """Whether each element comes from the same position of the signal."""
        return bool(np.all((self.places == np.arange(len(self.places))) | (self.gain == 0)))

    @property
    def rotation(self) -> tuple[Fragment, ...]:
        """The endpoint rotation that equals this gather, if the gather is a matrix transpose."""
        columns = int(self.places[1]) if len(self.places) > 1 else 0
        if columns < 2 or len(self.places) % columns:
            return ()
        matrix = np.arange(len(self.places)).reshape(-1, columns)
        return (Fragment(*matrix.shape),) if np.array_equal(matrix.T.ravel(), self.places) else ()

    def matrix(self) -> Array:
        matrix = zero_matrix(len(self.places), self.signal.size)
        matrix[np.arange(len(self.places)), self.places] = self.gain
        return matrix


@dataclass(frozen=True, eq=False)
class Form:
    """An affine function of signals: `bias`, plus the picks, plus each matrix times its signal."""

    bias: Array
    picks: tuple[Pick, ...] = ()
    matrices: Mapping[Signal, Array] = field(default_factory=dict)

    @staticmethod
    def of(signal: Signal, places: Array | None = None) -> Form:
        places = np.arange(signal.size) if places is None else places
        return Form(np.zeros(len(places)), (Pick(signal, places, np.ones(len(places))),))

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def sources(self) -> tuple[Signal, ...]:
        return tuple(dict.fromkeys((*self.matrices, *(pick.signal for pick in self.picks))))

    @property
    def lone_pick(self) -> Pick | None:
        return self.picks[0] if len(self.picks) == 1 and not self.matrices else None

    @property
    def selection(self) -> Pick | None:
        """The pick, if the form does nothing but choose elements of one signal."""
        pick = self.lone_pick
        return pick if pick and np.all(pick.gain == 1) and not self.bias.any() else None

    def take(self, rows: Array) -> Form:
        """Gather the elements at `rows`. A negative position gives zero."""
        kept, rows = rows >= 0, np.maximum(rows, 0)
        picks = (Pick(p.signal, p.places[rows], p.gain[rows]) for p in self.picks)
        for signal in self.matrices:
            _check_weights(len(rows), signal.size)
        matrices = {signal: matrix[rows] for signal, matrix in self.matrices.items()}
        terms = Form(np.zeros(len(rows)), tuple(picks), matrices) * kept
        return dataclasses.replace(terms, bias=np.where(kept, self.bias[rows], 0))

    def __mul__(self, factors: Array | float) -> Form:
        column = np.broadcast_to(factors, self.bias.shape)[:, None]
        picks = (pick._replace(gain=pick.gain * factors) for pick in self.picks)
        matrices = ((signal, m * column.astype(F32)) for signal, m in self.matrices.items())
        return Form(
            self.bias * factors,
            tuple(pick for pick in picks if pick.gain.any()),
            {signal: matrix for signal, matrix in matrices if matrix.any()},
        )

    def __add__(self, other: Form) -> Form:
        picks, matrices = list(self.picks), dict(self.matrices)
        for new in other.picks:
            for at, old in enumerate(picks):
                agree = (old.places == new.places) | (old.gain == 0) | (new.gain == 0)
                if old.signal is new.signal and agree.all():
                    places = np.where(old.gain == 0, new.places, old.places)
                    picks[at] = Pick(old.signal, places, old.gain + new.gain)
                    break
            else:
                picks.append(new)
        for signal, matrix in other.matrices.items():
            matrices[signal] = matrices.get(signal, 0) + matrix
        signals = [pick.signal for pick in picks]
        total = Form(self.bias + other.bias, tuple(picks), matrices)
        return total.with_matrices(lambda pick: signals.count(pick.signal) > _MAX_PICKS)

    def __sub__(self, other: Form) -> Form:
        return self + other * -1.0

    def with_matrices(self, chosen: Callable[[Pick], bool]) -> Form:
        """The same function, with the chosen picks as matrices."""
        matrices = dict(self.matrices)
        for pick in filter(chosen, self.picks):
            matrices[pick.signal] = matrices.get(pick.signal, 0) + pick.matrix()
        return Form(self.bias, tuple(pick for pick in self.picks if not chosen(pick)), matrices)

    def mixed(self, weights: Array) -> Form:
        """`weights @ self`."""
        matrices = {signal: weights @ matrix for signal, matrix in self.matrices.items()}
        for signal, places, gain in self.picks:
            matrix = matrices.setdefault(signal, zero_matrix(len(weights), signal.size))
            (live,) = np.nonzero(gain)
            np.add.at(matrix.T, places[live], (weights[:, live] * gain[live].astype(F32)).T)
        return Form(weights @ self.bias, (), matrices)

    def evaluate(self, samples: Samples) -> Array:
        picked = (samples[signal][:, places] * gain for signal, places, gain in self.picks)
        mixed = (samples[signal] @ matrix.T for signal, matrix in self.matrices.items())
        return np.asarray(sum((*picked, *mixed), self.bias[None]))


class Product(NamedTuple):
    """The elementwise product of two signals."""

    a: Signal
    b: Signal
    size: int

    @property
    def sources(self) -> tuple[Signal, ...]:
        return self.a, self.b

    def evaluate(self, samples: Samples) -> Array:
        return np.asarray(samples[self.a][:, : self.size] * samples[self.b][:, : self.size])


class Conv1d(NamedTuple):
    """A 1-D convolution of `width` elements of `source` from `start` on, padded with zeros."""

    source: Signal
    start: int
    width: int
    weights: Array
    """`[filters, coefficients]`."""
    bias: Array
    stride: int
    pooling: Pooling | None = None
    """Always max pooling, if there is any."""

    @property
    def sources(self) -> tuple[Signal, ...]:
        return (self.source,)

    @property
    def positions(self) -> int:
        return count_positions(self.width, self.weights.shape[1], self.stride, self.pooling)

    def evaluate(self, samples: Samples) -> Array:
        before = max(-self.start, 0)
        x = np.pad(samples[self.source], ((0, 0), (before, self.width)))
        x = x[:, before + self.start :][:, : self.width]
        seen = sliding_window_view(x, self.weights.shape[1], axis=1)[:, :: self.stride]
        y = np.stack([rows @ self.weights.T for rows in seen]) + self.bias
        if self.pooling:
            _, window, step = self.pooling
            y = np.pad(y, ((0, 0), (0, window - 1), (0, 0)), "edge")
            y = sliding_window_view(y, window, axis=1)[:, ::step].max(axis=-1)
        return np.asarray(y.reshape(len(y), -1))


def zero_matrix(rows: int, columns: int) -> Array:
    _check_weights(rows, columns)
    return np.zeros((rows, columns), F32)


def _check_weights(rows: int, columns: int) -> None:
    require(
        rows * columns <= _MAX_WEIGHTS,
        f"as an affine layer it would take {rows:,} x {columns:,} weights, which is too many",
        "GNAM convolves and pools along one axis only, with a batch of 1 and filters of at most "
        "768 coefficients; anything else becomes an affine layer",
    )
