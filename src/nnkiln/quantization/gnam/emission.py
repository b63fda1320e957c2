"""Makes the integer layers that compute each signal."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    Affine,
    Convolution,
    Diagonal,
    Layer,
    State,
    Tensor,
    Weighted,
)
from nnkiln.ir.scalars import convert
from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import F32, F64, I8, I16, I32, Array, DType
from nnkiln.quantization.gnam import scales, segments
from nnkiln.quantization.gnam.batches import as_vectors
from nnkiln.quantization.gnam.image import Image
from nnkiln.quantization.gnam.lowering import LoweredState
from nnkiln.quantization.gnam.signals import Conv1d, Form, Pick, Product, Signal, zero_matrix
from nnkiln.quantization.gnam.statistics import Statistics
from nnkiln.support.errors import require

_MAX_I8, _MAX_MULTIPLIER, _MAX_I16 = 127, 255, 32767


def split_form(form: Form) -> Form:
    """Keep as picks the terms that diagonal layers can compute, and make the rest matrices."""
    dense = {*form.matrices, *(pick.signal for pick in form.picks if not pick.is_in_place)}
    return form.with_matrices(lambda pick: pick.signal in dense)


def _padded(count: int) -> int:
    return round_up(count, records.WIDTH_STEP)


def _rounded(x: Array, dtype: DType) -> Array:
    return convert(np.rint(x), dtype)


class Emitter:
    def __init__(
        self,
        vectors: int,
        weight_bits: int,
        seen: Mapping[Signal, Statistics],
        scale: Mapping[Signal, float],
        image: Image,
    ) -> None:
        self._vectors, self._weight_bits = vectors, weight_bits
        self._seen, self._scale, self._image = seen, scale, image
        self._joined: set[frozenset[Signal]] = set()
        self.layers: list[Layer] = []

    def compute(self, signal: Signal) -> None:
        """Emit the layers that compute `signal` into its place in the image."""
        match signal.definition:
            case Form() as form:
                self._sum(signal, split_form(form), is_stored=True)
            case Product() as product:
                self._product(signal, product)
            case Conv1d() as conv:
                self._convolution(signal, conv)

    def compute_wide(self, signal: Signal, form: Form) -> tuple[int, float]:
        """Emit layers that leave `form` as int32 sums. Returns their offset and their scale."""
        scale = self._sum(signal, split_form(form), is_stored=False)
        return self.layers[-1].output.offset, scale

    def keep(self, state: LoweredState) -> State:
        """Store a state's initial value, and emit its update. Call this after all `compute`s."""
        home, scale = self._image.homes[state.signal], self._scale[state.signal]
        self._copy(self._image.homes[state.following], home, state.signal.size)
        initial = as_vectors(state.initial.ravel(), self._vectors, state.inner).T
        self._image.fill(home, _rounded(initial * scale, I16))
        return State(state.name, home, self.layers[-1].output.size * I16.itemsize, scale)

    def _copy(self, source: int, target: int, count: int) -> None:
        """Emit an exact copy as a diagonal layer, since version 1.1 has no copy layer."""
        ones = (np.arange(_padded(count)) < count).astype(I16)
        x, y = (self._columns(offset, len(ones)) for offset in (source, target))
        constants = map(self._image.constant, (ones, np.zeros(len(ones), I32), segments.IDENTITY))
        self.layers.append(Diagonal(x, y, *constants))

    def _sum(self, signal: Signal, form: Form, is_stored: bool) -> float:
        """Emit an affine layer for a form's matrices, then a diagonal layer for each pick.

        Each layer takes the int32 sums so far as its biases. Returns the scale of the sums.
        """
        if not form.sources:
            zeros = zero_matrix(form.size, (anything := next(iter(self._image.homes))).size)
            form = Form(form.bias, (), {anything: zeros})
        if form.picks:
            rows = np.arange(_padded(form.size))
            form = form.take(np.where(rows < form.size, rows, -1))
        terms = [((p.gain / self._scale[p.signal])[:, None], _MAX_I16) for p in form.picks]
        if form.matrices:
            x, matrix, mean = self._affine_input(form.matrices)
            most = _MAX_I8 * _MAX_MULTIPLIER if self._weight_bits == 8 else _MAX_I16
            terms.append((matrix, most))
        added_later = sum(np.abs(p.gain).max() * self._seen[p.signal].peak for p in form.picks)
        scale = scales.of_sums(terms, form.bias, self._seen[signal].sum_peak + added_later)
        scale = self._with_exact_slope(signal, scale) if is_stored else float(F32.type(scale))
        target = signal if is_stored else None

        last = len(form.picks)
        if form.matrices:
            weights, biases = self._affine_constants(matrix * scale, form.bias * scale, mean)
            biases = self._append(Affine, x, weights, biases, None if last else target, scale)
        else:
            biases = self._image.constant(_rounded(form.bias * scale, I32))
        for number, pick in enumerate(form.picks, 1):
            operands = self._diagonal_operands(pick, scale, biases)
            biases = self._append(Diagonal, *operands, target if number == last else None, scale)
        return scale

    def _append(
        self,
        kind: type[Weighted],
        x: Tensor,
        weights: Tensor,
        biases: Tensor,
        target: Signal | None,
        scale: float,
    ) -> Tensor:
        """Emit a layer whose sums have `scale`. With no `target` it outputs them as int32."""
        require(
            x.shape[0] <= records.MAX_INPUTS,
            f"it has {x.shape[0]:,} inputs, but a GNAM layer takes at most {records.MAX_INPUTS:,}",
        )
        shape = (biases.size, x.shape[1])
        if target is None:
            y, activation = self._image.reserve(shape, I32), None
        else:
            y = Tensor(self._image.homes[target], shape, I16)
            activation = self._activation(target, scale)
        self.layers.append(kind(x, y, weights, biases, activation))
        return y

    def _affine_input(self, matrices: Mapping[Signal, Array]) -> tuple[Tensor, Array, Array]:
        """An affine layer's input (its signals, adjacent), its weights, and the input's mean."""
        group = frozenset(matrices)
        places = self._image.groups[group]
        start = min(places.values())
        columns = {s: (at - start) // (I16.itemsize * self._vectors) for s, at in places.items()}
        width = _padded(max(column + signal.size for signal, column in columns.items()))
        joined, mean = zero_matrix(len(matrices[next(iter(places))]), width), np.zeros(width)
        for signal, column in columns.items():
            if group not in self._joined and places[signal] != self._image.homes[signal]:
                self._copy(self._image.homes[signal], places[signal], signal.size)
            part = slice(column, column + signal.size)
            joined[:, part] = matrices[signal] / self._scale[signal]
            mean[part] = self._seen[signal].mean * self._scale[signal]
        self._joined.add(group)
        return self._columns(start, width), joined, mean

    def _affine_constants(self, real: Array, bias: Array, mean: Array) -> tuple[Tensor, Tensor]:
        """Quantise weights and biases, with bias correction for the weights' rounding error."""
        multipliers = np.ones(len(real))
        if self._weight_bits == 8:
            multipliers = np.ceil(np.abs(real).max(axis=1) / _MAX_I8).clip(1, _MAX_MULTIPLIER)
        weights = _rounded(real / multipliers[:, None], I8 if self._weight_bits == 8 else I16)
        biases = _rounded(bias + (real - weights * multipliers[:, None]) @ mean, I32)
        if self._weight_bits == 8:
            plain, biases = biases, np.zeros(len(real), COMPOUND_BIAS)
            biases["bias"], biases["multiplier"] = plain, multipliers
        return self._image.constant(weights), self._image.constant(biases)

    def _diagonal_operands(
        self, pick: Pick, scale: float, biases: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A diagonal layer's operands. If biases differ by vector, the batch becomes one vector."""
        weights = _rounded(pick.gain * scale / self._scale[pick.signal], I16)
        x = self._columns(self._image.homes[pick.signal], len(weights))
        if biases.size != len(weights):
            weights, x = weights.repeat(self._vectors), _reshaped(x, x.size, 1)
        return x, self._image.constant(weights), _reshaped(biases, biases.size)

    def _product(self, signal: Signal, product: Product) -> None:
        count = _padded(product.size) * self._vectors
        a, b = (self._image.homes[source] for source in product.sources)
        x, zeros = Tensor(a, (count, 1), I16), self._image.constant(np.zeros(count, I32))
        scale = self._scale[product.a] * self._scale[product.b]
        self._append(Diagonal, x, Tensor(b, (count,), I16), zeros, signal, scale)

    def _convolution(self, signal: Signal, layer: Conv1d) -> None:
        real = layer.weights.astype(F64) / self._scale[layer.source]
        scale = scales.of_sums([(real, _MAX_I16)], layer.bias, self._seen[signal].sum_peak)
        scale = self._with_exact_slope(signal, scale)
        start = self._image.homes[layer.source] + layer.start * I16.itemsize
        self.layers.append(
            Convolution(
                Tensor(start, (1, layer.width), I16),
                Tensor(self._image.homes[signal], (1, layer.positions, len(real)), I16),
                self._image.constant(_rounded(real * scale, I16)),
                self._image.constant(_rounded(layer.bias * scale, I32)),
                self._activation(signal, scale),
                layer.stride,
                layer.pooling,
            )
        )

    def _with_exact_slope(self, signal: Signal, scale: float) -> float:
        """Lower the sums' scale a little, so that a segment can represent a slope of 1 exactly."""
        return self._scale[signal] / segments.exact_slope(self._scale[signal] / scale)

    def _activation(self, signal: Signal, scale: float) -> Tensor:
        curve, gain = signal.curve or np.positive, self._scale[signal]
        reach = scales.CURVE_HEADROOM * (self._seen[signal].sum_peak or 1) * scale
        with np.errstate(all="ignore"):
            return self._image.constant(segments.fit(lambda x: curve(x / scale) * gain, reach))

    def _columns(self, offset: int, rows: int) -> Tensor:
        return Tensor(offset, (rows, self._vectors), I16)


def _reshaped(tensor: Tensor, *shape: int) -> Tensor:
    return dataclasses.replace(tensor, shape=shape)
