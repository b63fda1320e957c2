"""The table that `inspect` and `bench` share: the user's layers, each with its steps beneath."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from nnkiln.formats.nnmp.description import StepRecord, Tensor
from nnkiln.formats.nnmp.layers import Layer

_MAX_LISTED = 3
_MAX_STEPLESS = 12
"""More layers without a step share one row. An ONNX export may have thousands, for its shapes."""


class Row(NamedTuple):
    cells: Sequence[str]
    layer: Layer | None = None
    step: int | None = None
    """The number of the step, in a step's row."""


def rows(
    layers: Sequence[Layer],
    steps: Sequence[StepRecord],
    figures: Callable[[Sequence[int]], Sequence[str]],
) -> Iterator[Row]:
    """`figures` gives the other cells for a list of step numbers: a layer's, one, or none."""
    digits = len(str(len(steps)))
    width = max((len(step.operation) for step in steps), default=0)
    stepless = [layer for layer in layers if not layer.has_steps]
    is_summarized = len(stepless) > _MAX_STEPLESS
    for layer in layers:
        if layer.has_steps or not is_summarized:
            yield Row((layer.title + _remark(layer), *figures(layer.steps)), layer)
        for at in layer.steps:
            text = f"  {at:{digits}}  {steps[at].operation:{width}}  {_signature(steps[at])}"
            # The figures of an only step would repeat those of its layer.
            yield Row((text, *figures([at] if len(layer.steps) > 1 else [])), step=at)
    if is_summarized:
        kinds = [kind for kind, _ in Counter(layer.operator for layer in stepless).most_common()]
        yield Row((f"({len(stepless):,} more layers need no step: {_listed(kinds)})", *figures([])))


def tensors(types: Iterable[Tensor]) -> str:
    return ", ".join(f"{x.dtype}[{','.join(map(str, x.shape))}]" for x in types)


def _signature(step: StepRecord) -> str:
    """Scalar operands are mostly constants, such as a pad's value, and are left out."""
    operands = [x for x in step.operands if x.shape] or step.operands[:1]
    return f"{tensors(operands[:2])}{', ...' * (len(operands) > 2)} -> {tensors(step.results)}"


def _remark(layer: Layer) -> str:
    if not layer.fused_into:
        return "" if layer.steps else " (no step of its own)"
    where = f"step{'s' * (len(layer.fused_into) > 1)} {_listed(list(map(str, layer.fused_into)))}"
    return f" ({'partly' if layer.steps else 'fused'} in {where})"


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_MAX_LISTED]) + ", ..." * (len(items) > _MAX_LISTED)
