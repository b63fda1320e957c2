"""Trims, pads and reshapes of the time axis. Most of them only change a stream's delay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size, exact_quotient, fixed, product
from nnkiln.ir.types import Shape, replaced
from nnkiln.ir.values import Value
from nnkiln.passes.streaming.blocks import Blocks, least_delay
from nnkiln.passes.streaming.refusals import Reason, expect
from nnkiln.passes.streaming.streams import Early, Pattern, Stream, as_stream


def trimmed(stream: Stream | Pattern, frames: int) -> Stream | Pattern:
    """Without its first frames. They still pass in the blocks, as junk."""
    if not frames:
        return stream
    if isinstance(stream, Pattern):
        at = stream.at
        return Pattern(stream.axis, cache(lambda d: as_stream(trimmed(at(d - frames), frames))))
    expect(stream.folds == 1, Reason.WHOLE)
    left, head = stream.head_frames - frames, None
    if stream.head is not None and left > 0:
        head = tensor.narrow(stream.head, stream.axis, frames, left)
    return replace(
        stream,
        delay=stream.delay + frames,
        dependence=stream.dependence.shifted(frames),
        head=head,
        ready=stream.ready if left > 0 else None,
    )


def prepended(blocks: Blocks, parts: Sequence[Value | Early], stream: Stream) -> Stream:
    """With these frames before it. They take the place of junk, and the rest join the head."""
    expect(stream.folds == 1, Reason.WHOLE)
    axis, values = stream.axis, [x.value if isinstance(x, Early) else x for x in parts]
    expect(all(isinstance(x.shape[axis], int) for x in values), Reason.OTHER_SIZE)
    if not (frames := sum(fixed(x.shape[axis]) for x in values)):
        return stream
    waiting = (x.ready for x in (*parts, stream) if isinstance(x, Early | Stream))
    longer = replace(
        stream,
        delay=stream.delay - frames,
        dependence=stream.dependence.shifted(-frames),
        head=tensor.concat(values if stream.head is None else [*values, stream.head], axis),
        ready=max((ready for ready in waiting if ready is not None), default=None),
    )
    if longer.ready is not None or stream.delay <= 0:
        return longer
    head = blocks.head(longer, -longer.delay) if longer.delay < 0 else None
    block = blocks.overridden(longer.block, longer, -longer.delay)
    blocks.windows.note_mask(block, stream)
    return replace(longer, block=block, head=head)


def reshaped(blocks: Blocks, form: Stream | Pattern, shape: Shape, axis: int) -> Stream | Pattern:
    """`shape` may have any size on its time `axis`. Frames may be split or joined."""
    stream = as_stream(form)
    old = stream.block.shape
    folds = _ratio(stream.folds * product(old[: stream.axis]), product(shape[:axis]))
    before, after = product(old[stream.axis + 1 :]), product(shape[axis + 1 :])
    rate = _ratio(stream.rate * before, after)
    if isinstance(form, Pattern) and rate == stream.rate:
        at = form.at
        return Pattern(axis, cache(lambda d: as_stream(reshaped(blocks, at(d), shape, axis))))

    def new_frames(frames: Size) -> Size:
        return frames * rate // stream.rate

    def regrouped(x: Value) -> Value:
        frames = new_frames(x.shape[stream.axis] // stream.folds)
        return x.reshape(replaced(shape, axis, frames * folds))

    # Frames that are joined have to arrive in the same block.
    group = stream.rate // np.gcd(stream.rate, rate).item()
    if stream.delay % group or stream.head_frames % group:
        stream = blocks.delayed(stream, -(-least_delay(stream) // group) * group)
    frames = np.arange(rate) * stream.rate
    dependence = stream.dependence.through(frames // rate, (frames + stream.rate - 1) // rate)
    head = None if stream.head is None else regrouped(stream.head)
    delay = fixed(new_frames(stream.delay))
    return Stream(regrouped(stream.block), axis, rate, delay, dependence, head, stream.ready, folds)


def _ratio(a: Size, b: Size) -> int:
    ratio = exact_quotient(a, b)
    expect(isinstance(ratio, int) and ratio > 0, Reason.WHOLE)
    assert isinstance(ratio, int)
    return ratio
