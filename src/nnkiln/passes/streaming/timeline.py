"""The sizes of an offline model, as functions of the length of its signal.

The model is imported for a long signal of unknown length. If that length grows by one *hop*, each
time axis in the model grows by a whole number of frames, its *rate*.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from nnkiln.ir import ops, sizes
from nnkiln.ir.control import Control, Loop
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Atom, Minimum, Quotient, Size, Symbol, fixed, substitute, symbols_in
from nnkiln.ir.types import Array, Shape
from nnkiln.ir.values import Node, Value, in_order
from nnkiln.passes.streaming.refusals import Reason, UnstreamableError, expect

_MIN_HOPS = 4
"""How many hops the bounds of the length have to span, for a size to be seen to be linear."""


class Line(NamedTuple):
    """The size `rate * hops + offset`."""

    rate: int
    offset: int


class Timeline:
    def __init__(self, graph: Graph, length: Symbol) -> None:
        self.length = length
        reached = in_order(value.node for value in (*graph.inputs, *graph.outputs))
        atoms = {atom for size in _sizes(reached) for atom in sizes.atoms_in(size)}
        self.hop = math.lcm(*(self._slope_of(atom).denominator for atom in atoms))
        """The fewest input frames that give each time axis a whole number of frames."""
        self._first, self._last = -(-length.low // self.hop), length.bounds[1] // self.hop - 1
        expect(self._last - self._first >= _MIN_HOPS, Reason.LENGTH)
        self.remainder = self._accepted_remainder(graph)
        """The frames beyond whole hops that a length has."""
        self.sample = self.at(self._first)
        """One length that the model accepts. It gives the sizes that are the same for all."""
        self.line = cache(self._line)

    def at(self, hops: int) -> dict[Symbol, int]:
        return {self.length: hops * self.hop + self.remainder}

    def rate(self, size: Size) -> int:
        return self.line(size).rate if self.length in symbols_in(size) else 0

    def constant(self, size: Size) -> Size:
        """A size that does not grow with the signal, without the length in its formula."""
        expect(not self.rate(size), Reason.LENGTH)
        return substitute(size, self.sample)

    def time_axis(self, shape: Shape) -> int | None:
        axes = [axis for axis, size in enumerate(shape) if self.rate(size)]
        expect(len(axes) < 2, Reason.ALL_PAIRS)
        return axes[0] if axes else None

    def resized(self, shape: Shape, frames: Size) -> Shape:
        """The shape with so many frames on its time axis."""
        return tuple(frames if self.rate(size) else self.constant(size) for size in shape)

    def evaluate(self, value: Value, hops: int) -> Array:
        """A value that depends on nothing but constants and the length."""
        graph = Graph((), (value,))
        expect(symbols_in(*_sizes(graph.nodes)) <= {self.length}, Reason.OTHER_SIZE)
        return graph.run([], self.at(hops))[0]

    def decision(self, condition: Value) -> bool:
        """The answer to a question about the length, which has to be the same for all lengths."""
        hops = (self._first, self._first + 1, self._last)
        first, *others = (bool(self.evaluate(condition, count)) for count in hops)
        expect(all(answer == first for answer in others), Reason.LENGTH)
        return first

    def goes_into(self, nodes: list[Node]) -> bool:
        return self.length in symbols_in(*_sizes(nodes))

    def margin(self, value: Value) -> int:
        """How many hops at each end of the signal the pads and trims before a value can affect."""
        shapes = (x.shape for node in in_order([value.node]) for x in node.results)
        lines = (self.line(size) for shape in shapes for size in shape if self.rate(size))
        return max((abs(offset) // abs(rate) + 1 for rate, offset in lines), default=0)

    def _line(self, size: Size) -> Line:
        expect(symbols_in(size) == {self.length}, Reason.OTHER_SIZE)
        hops = (self._first, self._first + 1, self._last)
        first, second, last = (fixed(substitute(size, self.at(count))) for count in hops)
        rate = second - first
        expect(last - first == rate * (self._last - self._first), Reason.LENGTH)
        return Line(rate, first - rate * self._first)

    def _slope(self, size: Size) -> Fraction:
        """Its growth for each input frame, in the long run. `_line` finds out if it is uneven."""
        linear = ((part[0], factor) for part, factor in sizes.terms(size) if len(part) == 1)
        return sum((self._slope_of(atom) * factor for atom, factor in linear), Fraction(0))

    def _slope_of(self, atom: Atom) -> Fraction:
        match atom:
            case Quotient(numerator=numerator, denominator=int(denominator)):
                return self._slope(numerator) / denominator
            case Minimum(a=a, b=b):
                return min(self._slope(a), self._slope(b))
        return Fraction(atom is self.length)

    def _accepted_remainder(self, graph: Graph) -> int:
        """Most models accept whole hops. An unpadded U-Net may need a few frames more."""
        tests = [node for node in graph.effects if _tests_length(node, self.length)]
        checks = Graph((), tuple(node.args[0] for node in tests))
        start = self._first * self.hop
        for remainder in range(self.hop):
            if all(checks.run([], {self.length: start + remainder})):
                return remainder
        passed = checks.run([], {self.length: start})
        failed = next(node for node, holds in zip(tests, passed, strict=True) if not holds)
        raise UnstreamableError(Reason.LENGTH, failed.origin)


def _tests_length(effect: Node, length: Symbol) -> bool:
    """Whether it is a check of nothing but formulas of the length."""
    if not (isinstance(effect.op, ops.Check) and effect.args[0].node.is_static):
        return False
    nodes = in_order([effect.args[0].node])
    are_fixed = all(node.results[0].type.is_fixed for node in nodes)
    return are_fixed and symbols_in(*_sizes(nodes)) == {length}


def _sizes(nodes: list[Node]) -> Iterator[Size]:
    """Those in the nodes' shapes and attributes, and in their bodies'."""
    for node in nodes:
        yield from (size for value in node.results for size in value.shape)
        yield from node.op.formulas
        if isinstance(node.op, Loop):
            yield node.op.counter.high
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from _sizes(body.nodes)
