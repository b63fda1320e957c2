"""Chooses the sizes of made-up inputs, so that a model can take them one after the other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from nnkiln.ir import ops
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Size, Symbol, fixed_all, substitute
from nnkiln.ir.static import known_sizes
from nnkiln.ir.values import Value
from nnkiln.runtime.inputs import TensorInfo


def sized(
    inputs: Sequence[TensorInfo], model: Model, choices: Iterable[Callable[[Symbol], int]]
) -> Iterator[list[TensorInfo]]:
    """The inputs of each run, with their sizes as `max_shape`. A choice gives a run its sizes.

    A size that follows from the caches, as a mask's length does, is not chosen.
    """
    counters, held = model.cache_lengths, {x: x.low for x in model.cache_lengths}
    ends = model.graph.outputs[len(model.outputs) :]
    for choose in choices:
        sizes: dict[Symbol, Size] = {**{x: choose(x) for x in model.given_sizes}, **held}
        for symbol, formula in _equations(model) if counters else ():
            if symbol not in held and isinstance(size := substitute(formula, sizes), int):
                sizes[symbol] = size
        named = {symbol.name: size for symbol, size in sizes.items()}
        yield [replace(info, max_shape=fixed_all(info.shape_at(named))) for info in inputs]
        for symbol, counter in counters.items():
            (following,) = known_sizes(ends[counter]) or [held[symbol]]
            held[symbol] = size if isinstance(size := substitute(following, sizes), int) else 0


def _equations(model: Model) -> Iterator[tuple[Symbol, Size]]:
    """The given sizes that the model checks to be equal to a formula."""
    for node in model.graph.effects:
        match node.args[0]:
            case Value(ops.Map("eq"), (Value(ops.SizeOf(a)), Value(ops.SizeOf(b)))):
                pairs = (
                    (x, y)
                    for x in model.given_sizes
                    for own, y in ((a, b), (b, a))
                    if own == x.size
                )
                yield from pairs
