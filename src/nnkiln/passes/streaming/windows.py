"""The windows that have been made, so that a stream's readers can share one history.

A skip connection around a centred convolution needs the frames that the convolution keeps anyway,
though those are transposed and padded.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size, fixed
from nnkiln.ir.values import Value
from nnkiln.passes.streaming.streams import Stream


def unpadded(x: Value, before: Sequence[Size], after: Sequence[Size]) -> Value:
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        x = tensor.narrow(x, axis, first, x.shape[axis] - first - last)
    return x


class _Window(NamedTuple):
    value: Value
    """Some frames of history, and then the block."""
    frames: int
    stream: Stream | None
    """The one whose head it holds, if any."""
    delay: int
    """Frames that would be junk at this delay may have been changed."""


class Windows:
    def __init__(self) -> None:
        self._of_block: defaultdict[Value, list[_Window]] = defaultdict(list)
        self._masked: dict[Value, Stream] = {}

    def note_mask(self, block: Value, stream: Stream) -> None:
        """`block` is that of the stream, with other values in place of its junk."""
        self._masked[block] = stream

    def add(self, stream: Stream, window: Value) -> None:
        """It is also one of each block that the stream's is a transposed or padded form of."""
        block, delay = (
            stream.block,
            0 if stream.ready is None else stream.delay + stream.head_frames,
        )
        frames = fixed(window.shape[stream.axis] - block.shape[stream.axis])
        self._of_block[block].append(_Window(window, frames, stream, delay))
        while frames:
            if block in self._masked:
                block, delay = self._masked[block].block, max(delay, self._masked[block].delay)
            elif isinstance(move := block.op, ops.Transpose):
                block, window = block.args[0], window.transpose(move.inverse)
            elif isinstance(pad := block.op, ops.Pad):
                block, window = block.args[0], unpadded(window, pad.before, pad.after)
            else:
                break
            self._of_block[block].append(_Window(window, frames, None, delay))

    def find(self, stream: Stream, frames: int) -> Value | None:
        """A window with at least so many frames of history."""
        if stream.ready is None and frames <= 0:
            return stream.block
        block, perm = stream.block, tuple(range(stream.block.rank))
        while True:
            for window in self._of_block[block]:
                is_alike = stream.head is None and window.delay <= stream.delay
                if window.frames >= frames and (window.stream is stream or is_alike):
                    return window.value.transpose(perm)
            if not isinstance(move := block.op, ops.Transpose):
                return None
            block, perm = block.args[0], tuple(move.perm[axis] for axis in perm)
