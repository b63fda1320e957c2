"""Turns a network into a model: floats in and out, and the regions that persist as state."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.formats.gnam.records import Endpoint, Network, State, Tensor
from nnkiln.frontends.builder import Declared, Inner, Result, Variables, build_model, unique_names
from nnkiln.frontends.gnam import reordering, rules
from nnkiln.frontends.gnam.memory import Bounded, Memory
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tensor, tracing
from nnkiln.ir.model import Model
from nnkiln.ir.types import F32, I16, I32
from nnkiln.ir.values import Value, constant
from nnkiln.support.errors import located, require


def import_network(network: Network, options: ModelOptions) -> Model:
    """Import a network. Memory that a run reads before it overwrites it becomes state.

    Files need not list all such memory, so the import repeats until it finds no more.
    """
    states = list(network.states)
    while True:
        memory = Memory(network.image)
        model = _build(network, states, memory, options)
        if not (unlisted := memory.carried()):
            return model
        states += (State(f"image{start}", start, end - start) for start, end in unlisted)


def _build(
    network: Network, states: Sequence[State], memory: Memory, options: ModelOptions
) -> Model:
    def compute(inputs: list[Value], variables: Variables) -> list[Result]:
        regions = [Tensor(state.offset, ((state.size + 1) // 2,), I16) for state in states]
        names = unique_names((state.name for state in states), "state")
        starts = [
            variables.declare(name, memory.stored(region))
            for name, region in zip(names, regions, strict=True)
        ]
        for region, start in zip(regions, starts, strict=True):
            memory.write(region.offset, Bounded.of(start))
        for endpoint, x in zip(network.inputs, inputs, strict=True):
            with tracing.layer(endpoint.name, "input"), located(f"input '{endpoint.name}'"):
                memory.write(endpoint.tensor.offset, Bounded.of(_stored_input(endpoint, x)))
        inner = []
        for number, layer in enumerate(network.layers):
            name = f"{layer.kind}{number}"
            with tracing.layer(name, layer.kind), located(layer.label(number)):
                inner.append(Inner(name, rules.run(layer, memory)))
        for region, start in zip(regions, starts, strict=True):
            variables.assign(start, memory.read(region).value)
        return [*(_output(endpoint, memory) for endpoint in network.outputs), *inner]

    declared = [Declared(endpoint.name, F32, endpoint.tensor.shape) for endpoint in network.inputs]
    return build_model(declared, options, compute)


def _stored_input(endpoint: Endpoint, x: Value) -> Value:
    require(
        x.type.size == endpoint.tensor.size,
        f"it is {x.type}, but the layers are made for {list(endpoint.tensor.shape)}",
        "a GNAM file has fixed sizes; leave out --input-shape",
    )
    # Clamping first gives the same integers, and keeps the product apart from the sum.
    scaled = tensor.clip(x * endpoint.scale, -(2**15), 2**15 - 1)
    rounded = tensor.where(scaled > 0, scaled + 0.5, scaled - 0.5).astype(I32).astype(I16)
    vectors = _rotated(endpoint, rounded)
    return _reordered(endpoint, vectors.mT if endpoint.interleaved else vectors)


def _output(endpoint: Endpoint, memory: Memory) -> Result:
    with tracing.layer(endpoint.name, "output"), located(f"output '{endpoint.name}'"):
        y = _rotated(endpoint, _reordered(endpoint, memory.read(endpoint.tensor).value))
        y = y.reshape((-1, endpoint.vectors)).mT if endpoint.interleaved else y
        return Result(endpoint.name, y.reshape(endpoint.tensor.shape).astype(F32) / endpoint.scale)


def _rotated(endpoint: Endpoint, x: Value) -> Value:
    """Apply the endpoint's rotation: `x` with a row per vector, and its fragments transposed."""
    x, parts, start = x.reshape((endpoint.vectors, -1)), [], 0
    for rows, columns, transposed in endpoint.rotation:
        part = tensor.narrow(x, 1, start, rows * columns)
        parts.append(
            part.reshape((-1, rows, columns)).mT.reshape(part.shape) if transposed else part
        )
        start += rows * columns
    if start != x.shape[1]:
        parts.append(tensor.narrow(x, 1, start, x.shape[1] - start))
    return tensor.concat(parts, 1)


def _reordered(endpoint: Endpoint, x: Value) -> Value:
    if endpoint.reordering is None:
        return x
    positions = reordering.positions(endpoint.reordering, endpoint.tensor.size)
    return tensor.take(x.reshape((-1,)), constant(positions, I32), 0)
