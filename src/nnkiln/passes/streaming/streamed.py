"""The pass itself: from a model of a long signal to the model of one block."""

from __future__ import annotations

import math
import shlex
from dataclasses import replace

from nnkiln.ir import ops, tensor
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model, Port, Streaming
from nnkiln.ir.sizes import Dimension, Size, Symbol
from nnkiln.ir.tracing import collecting_effects, origin
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Value, apply, conformed, constant
from nnkiln.passes.streaming.blocks import Blocks
from nnkiln.passes.streaming.refusals import Reason, Refusal, UnstreamableError
from nnkiln.passes.streaming.rules import Streamer
from nnkiln.passes.streaming.streams import Dependence, Form, Pattern, Stream, as_stream
from nnkiln.passes.streaming.timeline import Timeline
from nnkiln.support.errors import NnkilnError, require

_EXAMPLE_HOPS = 64


def streamed(model: Model, length: Symbol, block: tuple[int, int] | None) -> Model:
    """`length` is that of the model's signal, and `block` has the user's bounds for one block."""
    require(
        not model.cache_lengths,
        "a model with a cache that grows takes its input in parts already",
        "leave out --stream",
    )
    try:
        timeline = Timeline(model.graph, length)
        # Without a block's size the graph is still followed, since a refusal matters more.
        frames = _block_size(length.name, timeline.hop, block or (timeline.hop,) * 2)
        result = _Builder(model, timeline, frames).build()
    except UnstreamableError as error:
        raise Refusal(length.name, [error], model.layer_kinds) from None
    require(
        block, f"a block of '{length.name}' has no size", *_size_hints(length.name, timeline.hop)
    )
    return result


def _block_size(name: str, hop: int, bounds: tuple[int, int]) -> Size:
    low, high = max(-(-bounds[0] // hop), 1) * hop, bounds[1] // hop * hop
    given = "..".join(map(str, dict.fromkeys(bounds)))
    require(
        low <= high, f"--dim {name}={given} has no whole number of hops", *_size_hints(name, hop)
    )
    return low if low == high else Dimension(name, low, high).size


def _size_hints(name: str, hop: int) -> tuple[str, str]:
    one, any = (shlex.quote(f"{name}={x}{hop * _EXAMPLE_HOPS}") for x in ("", f"{hop}.."))
    return (
        f"the model's hop is {hop}, and a block is a multiple of that",
        f"fix its size, as in --dim {one}, or let it vary, as in --dim {any}",
    )


class _Builder:
    def __init__(self, model: Model, timeline: Timeline, frames: Size) -> None:
        self.model, self.timeline, self.frames = model, timeline, frames
        self.blocks = Blocks(frames // timeline.hop)

    def build(self) -> Model:
        model, graph, count = self.model, self.model.graph, len(self.model.inputs)
        # The whole stream is one offline run, which finds the model's own states as they start.
        starts = [constant(state.initial) for state in model.states if not state.is_generator]
        generator = graph.inputs[count + len(starts) :]
        with collecting_effects() as effects:
            ports, forms = zip(*map(self._input, model.inputs, graph.inputs), strict=True)
            given = dict(zip(graph.inputs, (*forms, *starts, *generator), strict=True))
            streamer = Streamer(self.timeline, self.blocks, given)
            streamer.visit(graph.nodes)
            results = self._results(streamer)
            outputs = list(map(self._output, model.outputs, results))
        closed, states = self.blocks.closed(
            Graph(tuple(x for _, x in ports), tuple(x for _, x in outputs), tuple(effects))
        )
        if generator:
            ends = (*closed.outputs, graph.outputs[-1])
            closed = Graph((*closed.inputs, *generator), ends, closed.effects)
        field = max((x.dependence.extent for x in results if isinstance(x, Stream)), default=0)
        return replace(
            model,
            graph=closed,
            inputs=tuple(port for port, _ in ports),
            outputs=tuple(port for port, _ in outputs),
            states=(*states, *model.states[len(starts) :]),
            streaming=Streaming(
                self.timeline.length.name,
                self.timeline.hop,
                None if math.isinf(field) else int(field),
                self.timeline.remainder,
            ),
        )

    def _length(self, rate: int) -> Size:
        """Of a port. Where it can be, that is a multiple of the block's own size."""
        hop = self.timeline.hop
        return self.blocks.hops * rate if rate % hop else self.frames * (rate // hop)

    def _input(self, port: Port, old: Value) -> tuple[tuple[Port, Value], Form]:
        timeline, shape = self.timeline, port.type.shape
        try:
            if (axis := timeline.time_axis(shape)) is None:
                return (port, old), old
        except UnstreamableError:
            raise NnkilnError(
                f"input '{port.name}' is {port.type}, and a stream has one time axis",
                "name its axes with --input-shape",
            ) from None
        rate = timeline.rate(shape[axis])
        require(rate > 0, f"input '{port.name}' is {port.type}, which shrinks as time goes on")
        type = port.type.with_shape(timeline.resized(shape, self._length(rate)))
        new = apply(ops.Input(port.name, type))
        block = conformed(new, replaced(type.shape, axis, self.blocks.hops * rate))
        stream = Stream(block, axis, rate, 0, Dependence.of_input(rate, timeline.hop))
        return (replace(port, type=type, time_axis=axis), new), stream

    def _results(self, streamer: Streamer) -> list[Value | Stream]:
        """The outputs, unless one of them cannot be streamed."""
        model, results, causes = self.model, list[Value | Stream](), list[UnstreamableError]()
        for value in model.graph.outputs[: len(model.outputs)]:
            form = streamer.forms[value]
            if isinstance(form, Stream | Pattern) and as_stream(form).folds == 1:
                results.append(as_stream(form))
            elif isinstance(form, Value):
                results.append(form)
            else:
                whole = (UnstreamableError(Reason.WHOLE, value.node.origin),)
                causes += form if isinstance(form, tuple) else whole
        if causes := causes + streamer.failed_effects:
            raise Refusal(self.timeline.length.name, causes, model.layer_kinds)
        return results

    def _output(self, port: Port, form: Value | Stream) -> tuple[Port, Value]:
        """During its delay, an output is silent."""
        if isinstance(form, Value):
            return replace(port, type=form.type), form
        with origin(*form.block.node.origin):
            stream = self.blocks.settled(form)
            block = self.blocks.masked(stream, port.zero_point or 0)
            block = tensor.restated(
                block, replaced(block.shape, form.axis, self._length(form.rate))
            )
        return replace(port, type=block.type, time_axis=form.axis, delay=stream.delay), block
