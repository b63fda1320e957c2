"""The integer LSTM. Its gates are int16: Q3.12 before the activation, and Q0.15 after it.

LiteRT computes the activations by series. tflite-micro reads them from a table, and rounds its
products twice. Only tflite-micro has a kernel for 16-bit inputs, so those always follow it. LiteRT
computes the ratios of scales in float32 here, unlike elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnkiln.frontends.tflite.arithmetic import centred, clamp, plus, scaled, symmetric
from nnkiln.frontends.tflite.lstm_parts import LstmParts
from nnkiln.frontends.tflite.products import MATRIX, Weights, gains, integer_sums
from nnkiln.frontends.tflite.quantized import tables
from nnkiln.frontends.tflite.rules import Operand, Site, require_type
from nnkiln.frontends.tflite.schema import Encoding
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I8, I16, I32, I64
from nnkiln.ir.values import Value
from nnkiln.nn import fixed_point
from nnkiln.nn.fixed_point import Q15, shift_rounding
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import require

_GATE_SCALE = np.float32(2**-12)


class IntegerLstm:
    """A cell for `nn.recurrent.scan`."""

    def __init__(
        self, x: Operand, parts: LstmParts, site: Site, cell_clip: float, proj_clip: float
    ) -> None:
        self.x, self.parts, self.cell_clip, self.proj_clip = x, parts, cell_clip, proj_clip
        self.is_micro = site.is_micro or x.dtype == I16
        require_type(parts.output, x.dtype)
        require_type(parts.cell, I16)
        self.cell_power = round(math.log2(parts.cell.scale))
        require(-15 <= self.cell_power <= -9, f"its cell state has the scale {parts.cell.scale}")
        self.hidden = parts.output.tensor
        self.sum_scales = dict.fromkeys(parts.order, _GATE_SCALE)
        if self.is_micro:
            simple = "i" in parts.order and not (parts.peepholes or parts.norms or parts.projection)
            require(
                simple,
                "tflite-micro's LSTM has four gates, and no peepholes, normalisation or projection",
            )
            return
        between = site.operator.intermediates
        require(len(between) == 5, f"it has {len(between)} intermediate tensors, and needs 5")
        self.hidden = between[4]
        if parts.norms:
            self.sum_scales = {
                letter: between["ifco".index(letter)].scale for letter in parts.order
            }

    def projected(self) -> Value:
        biases = tensor.concat([bias.value for bias in self.parts.biases.values()], 0)
        sums = self._sums(self.x, self.parts.weights, None if self.parts.norms else biases)
        return sums.astype(I16)

    def __call__(self, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        parts, (output, cell) = self.parts, states
        fed = self._sums(Operand.of(parts.output.tensor, output), parts.recurrent, None)
        all_sums = tensor.split(clamp(projected.astype(I32) + fed, I16), -1, len(parts.order))

        def gate(letter: str, cell: Value) -> Value:
            sums = all_sums[parts.order.index(letter)]
            if peephole := parts.peepholes.get(letter):
                real = np.float32(
                    2.0**self.cell_power * float(peephole.scale) / float(self.sum_scales[letter])
                )
                sums = clamp(
                    sums + scaled(centred(symmetric(peephole, peephole)) * cell, real), I16
                )
            if parts.norms:
                sums = _normalized(sums, parts.norms[letter], parts.biases[letter].value)
            if letter == "c":
                return self._tanh(sums, -12)
            return tables.sigmoid(sums * 3) if self.is_micro else Q15.sigmoid(sums, 3)

        cell = cell.astype(I32)
        forget = gate("f", cell)
        admitted = gate("c", cell) * (gate("i", cell) if "i" in parts.order else Q15.one - forget)
        if self.is_micro:
            kept = clamp(scaled(forget * cell, 2**-15), I16)
            admitted = clamp(scaled(admitted, 2**-30 / float(parts.cell.scale)), I16)
        else:
            kept = shift_rounding(forget * cell, 15)
            admitted = shift_rounding(admitted, 30 + self.cell_power)
        cell = _clipped(clamp(kept + admitted, I16), self.cell_clip, parts.cell)
        return [self._output(gate("o", cell) * self._tanh(cell, self.cell_power)), cell.astype(I16)]

    def _sums(self, x: Operand, matrices: dict[str, Operand], bias: Value | None) -> Value:
        """All gates' products. LiteRT saturates recurrent ones only after adding the input's."""
        weights = Weights.side_by_side(list(matrices.values()), x)
        sums = integer_sums(x, weights, bias, MATRIX)
        units = fixed_size(weights.value, -1) // len(matrices)
        targets = np.repeat([*self.sum_scales.values()], units)
        if self.is_micro:
            return clamp(scaled(sums, gains(x, weights, targets), wide=x.dtype == I16), I16)
        y = scaled(sums, gains(x, weights, 1).astype(F32) / targets)
        return clamp(y, I16) if x is self.x else y

    def _tanh(self, x: Value, power: int) -> Value:
        """`tanh(x * 2**power)`, in Q0.15."""
        if not self.is_micro:
            return Q15.tanh(x, 15 + power)
        down = -12 - power
        return tables.tanh((x * 3 + 2 ** (down - 1)) >> down if down > 0 else x * (3 << -down))

    def _output(self, products: Value) -> Value:
        parts, real = self.parts, 2**-30 / float(self.hidden.scale)
        hidden = scaled(products, real if self.is_micro else np.float32(real))
        hidden = clamp(plus(hidden, self.hidden.zero_point), self.x.dtype).astype(self.x.dtype)
        if not parts.projection:
            return hidden
        x = Operand.of(self.hidden, hidden)
        bias = parts.projection_bias.value if parts.projection_bias else None
        sums = integer_sums(x, Weights.side_by_side([parts.projection], x), bias, MATRIX)
        y = scaled(sums, parts.projection.scale * x.scale / parts.output.scale)
        y = clamp(plus(y, parts.output.zero_point), I8)
        return _clipped(y, self.proj_clip, parts.output).astype(I8)


def _clipped(x: Value, limit: float, encoding: Encoding) -> Value:
    reach = float(np.float32(limit) / encoding.scale) if limit > 0 else 0
    steps = int(min(reach, np.iinfo(encoding.dtype).max))
    return tensor.clip(x, -steps, steps) if steps else x


def _normalized(x: Value, weights: Operand, bias: Value) -> Value:
    """Layer normalisation, with 10 more bits for the mean and the result."""
    count, wide = fixed_size(x, -1), x.astype(I64)
    mean = tensor.reduce("add", wide, [-1], keep=True) * 1024 / count
    squares = tensor.reduce("add", wide * wide, [-1], keep=True)
    variance = ((squares * (2**20 // count) - mean * mean) / 2**20).astype(I32)
    variance = tensor.where(
        variance < 1, max(1, int(min(float(10000 * weights.scale), 2**30))), variance
    )
    normal = fixed_point.rescale_by(
        x * 1024 - mean.astype(I32), *fixed_point.inverse_root(variance)
    )
    y = normal.astype(I64) * weights.value.astype(I64) + bias.astype(I64)
    y = (tensor.where(y > 0, y + 512, y - 512) / 1024).astype(I32)
    return clamp(scaled(y, float(weights.scale) * 2**12), I16)
