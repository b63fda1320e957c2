"""Compares a streamed model, run in blocks of random sizes, with offline runs of whole signals."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnkiln.driver import engines
from nnkiln.driver.options import Options
from nnkiln.ir.sizes import lower, round_up, upper
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.runner import Runner
from nnkiln.support import progress
from nnkiln.support.errors import require
from nnkiln.verification.compare import Comparison, Exposed
from nnkiln.verification.differences import Tensors

_MIN_HOPS, _MIN_BLOCKS = 64, 4
_END_SHARE = 8
"""The last of so many parts of a signal is not compared, since its end may affect that offline."""


class Signals:
    """The whole signals that a streamed model takes in blocks."""

    def __init__(self, options: Options) -> None:
        self.options, self._model = options, options.load()
        assert self._model.streaming is not None
        self._streaming, self.hop = self._model.streaming, self._model.streaming.hop
        low, high = options.dims[self._streaming.dim]
        self._low, self._high = max(-(-low // self.hop), 1), high // self.hop
        """The bounds of a block, in hops."""
        require(
            not self._model.draws,
            "the model draws other random numbers in blocks than on the whole signal",
            "verify it without --stream",
        )

    def inputs(self, of_blocks: Sequence[TensorInfo]) -> list[TensorInfo]:
        """With time axes of any length."""

        def whole(info: TensorInfo) -> TensorInfo:
            axes = enumerate(info.shape)
            dim = self._streaming.dim
            return replace(info, shape=tuple(dim if at == info.time_axis else n for at, n in axes))

        return list(map(whole, of_blocks))

    def seeded_length(self) -> int:
        """Enough for each history to fill and wrap around, and for a few of the largest blocks."""
        ports = (x for x in self._model.outputs if x.time_axis is not None)
        delays = (x.delay * self._high // upper(x.type.shape[x.time_axis or 0]) for x in ports)
        reach = max(delays, default=0) + (self._streaming.receptive_field or 0) // self.hop
        hops = round_up(max(3 * reach + _MIN_HOPS, _MIN_BLOCKS * self._high), self._low)
        return hops * self.hop + self._streaming.remainder

    def length_of(self, signal: Mapping[str, object]) -> int:
        """By its fastest input. A signal without that is refused when it is checked."""
        timed = (x for x in self._model.inputs if x.time_axis is not None)
        port = max(timed, key=lambda x: lower(x.type.shape[x.time_axis or 0]))
        shape, axis = np.shape(np.asarray(signal.get(port.name, ()), object)), port.time_axis or 0
        frames = shape[axis] if axis < len(shape) else self.seeded_length()
        return frames * self._high * self.hop // upper(port.type.shape[axis])

    def offline(self, lengths: Sequence[int]) -> Options:
        dims = {**self.options.dims, self._streaming.dim: (min(lengths), max(lengths))}
        return replace(self.options, stream=None, dims=dims)

    def blocks(self, signal: Mapping[str, Array]) -> Iterator[Tensors]:
        """The largest, the smallest, and then sizes between that are as often small as large."""
        random, at, end = np.random.default_rng(0), 0, self.length_of(signal) // self.hop
        planned = [self._low, self._high]
        while end - at >= self._low:
            between = int(np.exp(random.uniform(*np.log([self._low, self._high + 1]))))
            hops = min(max(planned.pop() if planned else between, self._low), self._high, end - at)
            block = dict(signal)
            for port in self._model.inputs:
                if (axis := port.time_axis) is not None:
                    rate = upper(port.type.shape[axis]) // self._high
                    block[port.name] = block[port.name].take(
                        np.arange(hops * rate) + at * rate, axis
                    )
            yield block
            at += hops


class StreamComparison(Comparison):
    """The frames that the blocks do not decide are taken from the interpreter's offline run."""

    def __init__(
        self, options: Options, samples: Sequence[Mapping[str, Array]], tolerance: float | None
    ) -> None:
        self._signals = Signals(options)
        lengths = list(map(self._signals.length_of, samples))
        super().__init__(self._signals.offline(lengths), samples, tolerance)
        require(
            len(samples) == 1 or not self._model.states,
            "the offline model would carry its state from one signal into the next",
            "give one signal",
        )

    def _build_and_run(self, exposed: Exposed, count: int) -> list[Tensors]:
        streamed = self._signals.options
        runner = engines.anywhere(
            replace(self._exposing(exposed), stream=streamed.stream, dims=streamed.dims)
        )
        pairs = zip(self._samples, self._interpreted(exposed, count), strict=False)
        with progress.stage("running the compiled code"):
            return [self._streamed(runner, *pair) for pair in pairs]

    def _streamed(self, runner: Runner, signal: Mapping[str, Array], offline: Tensors) -> Tensors:
        runner.reset()
        blocks, results = list(map(runner.run, self._signals.blocks(signal))), {}
        too_short = ("the signal is too short to compare anything after the delay", "give more")
        require(blocks, *too_short)
        for info in runner.outputs:
            if (axis := info.time_axis) is None:
                results[info.name] = blocks[-1][info.name]
                continue
            results[info.name] = offline[info.name].copy()
            whole = np.moveaxis(results[info.name], axis, 0)
            found = np.moveaxis(np.concatenate([x[info.name] for x in blocks], axis), axis, 0)
            found = found[info.delay :][: len(whole) - len(whole) // _END_SHARE]
            require(len(found), *too_short)
            whole[: len(found)] = found
        return results
