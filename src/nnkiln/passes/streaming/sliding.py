"""Ops whose frames each read a sliding window of their operands' frames, often just one frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnkiln.ir.ops import Reach
from nnkiln.ir.sizes import Size
from nnkiln.ir.values import Value
from nnkiln.passes.streaming.blocks import Blocks
from nnkiln.passes.streaming.refusals import Reason, expect
from nnkiln.passes.streaming.streams import Dependence, Early, Form, Pattern, Stream, as_stream

Compute = Callable[[Sequence[Value], Size], Value]
"""Applies an op to parts of its operands, given the length of the result's time axis."""


def slide(
    blocks: Blocks, compute: Compute, operands: Sequence[Form], window: Reach
) -> Stream | Pattern:
    """`window` has the result's time axis. Operands that are ahead of the others are delayed."""
    axis, stride, span = window
    is_pointwise = stride == span == 1
    if is_pointwise and not any(isinstance(x, Stream | Early) for x in operands):

        def at(delay: int) -> Stream:
            made = [x.at(delay) if isinstance(x, Pattern) else x for x in operands]
            return as_stream(slide(blocks, compute, made, window))

        return Pattern(axis, cache(at))

    given = list(dict.fromkeys(x for x in operands if isinstance(x, Stream)))
    leader = given[0] if given else next(x.at(0) for x in operands if isinstance(x, Pattern))
    expect(leader.rate % stride == 0 and (is_pointwise or leader.folds == 1), Reason.WHOLE)
    rate, folds = leader.rate // stride, leader.folds
    if is_pointwise and all(x is leader or isinstance(x, Value) for x in operands):
        return _of_one(compute, operands, leader, axis)

    delays = [-((stride - span - x.delay) // stride) for x in given or [leader]]
    waiting = (x.ready for x in operands if isinstance(x, Stream | Early))
    delay = max(delays + [ready * rate for ready in waiting if ready is not None])
    made = [x.at(delay * stride + stride - span) if isinstance(x, Pattern) else x for x in operands]
    streams = [x for x in made if isinstance(x, Stream)]
    expect(all((x.rate, x.folds) == (leader.rate, folds) for x in streams), Reason.WHOLE)

    def computed(read: Callable[[Stream], Value], frames: Size) -> Value:
        plain = (x.value if isinstance(x, Early) else x for x in made)
        return compute([read(x) if isinstance(x, Stream) else x for x in plain], frames * folds)

    block = computed(lambda x: blocks.window(x, -delay * stride, span - stride), blocks.hops * rate)
    needed = -delay * stride + span - stride
    head = computed(lambda x: blocks.head(x, needed), -delay) if delay < 0 else None
    starts = np.arange(rate) * stride
    dependence = Dependence.union(x.dependence.through(starts, starts + span - 1) for x in streams)
    if any(isinstance(x, Early) for x in operands):
        dependence = dependence.recurrent()
    return Stream(block, axis, rate, delay, dependence, head, folds=folds)


def _of_one(compute: Compute, operands: Sequence[Form], stream: Stream, axis: int) -> Stream:
    """A pointwise op on one stream applies to its head too, so that need not be complete yet."""

    def computed(part: Value) -> Value:
        parts = [x if isinstance(x, Value) else part for x in operands]
        return compute(parts, part.shape[stream.axis])

    head = None if stream.head is None else computed(stream.head)
    return replace(stream, block=computed(stream.block), axis=axis, head=head)
