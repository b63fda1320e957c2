"""Damaged files give a result or an `NnkilnError`."""

import contextlib

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_frontend.nets import Net
from tflite_frontend.test_operators import CASES

from nnkiln import NnkilnError
from nnkiln.frontends import tflite
from nnkiln.frontends.options import Options

ODD_NUMBERS = [0, 1, 2, 3, -1, -2, 7, 255, 2**16, 2**30, 2**31 - 1, -(2**31)]


def one_operator(net):
    """Leave one operator at random, with those that it needs, so that a mutant is quick to try."""
    graph = net.graph
    last = net.pick(*(operator for operator in graph.operators if operator.outputs))
    needed = net.keep_only(last.outputs)
    used, kept = sorted(needed), graph.operators
    number = {index: at for at, index in enumerate(used)} | {-1: -1}
    graph.tensors = [graph.tensors[index] for index in used]
    graph.inputs = [index for index in graph.inputs if index in needed]
    for table in (graph, *kept):
        for field in {"inputs", "outputs", "intermediates"} & set(vars(table)):
            setattr(table, field, [number[index] for index in getattr(table, field)])
    model = net.model
    for field, index, users in (
        ("buffers", "buffer", [t for g in model.subgraphs for t in g.tensors if t.buffer]),
        ("operatorCodes", "opcodeIndex", [o for g in model.subgraphs for o in g.operators]),
    ):
        entries = getattr(model, field)
        setattr(model, field, [entries[0], *(entries[getattr(user, index)] for user in users)])
        for at, user in enumerate(users, 1):
            setattr(user, index, at)
    for tensor in graph.tensors:
        tensor.name = ""
    return net.bytes()


def mutant(data, rng):
    return (scratched if rng.random() < 0.3 else rewritten)(data, rng)


def rewritten(data, rng):
    """A sound flatbuffer with odd values in a field or two."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(data))
    graphs = model.subgraphs
    tensors, operators = (
        [t for g in graphs for t in g.tensors],
        [o for g in graphs for o in g.operators],
    )
    encodings = [t.quantization for t in tensors if t.quantization]
    kinds = [
        [(t, "shape") for t in tensors],
        [(t, field) for t in tensors for field in ("type", "isVariable", "buffer")],
        [(q, field) for q in encodings for field in ("scale", "zeroPoint", "quantizedDimension")],
        [(o, field) for o in operators for field in ("inputs", "outputs")],
        [
            (o.builtinOptions, f)
            for o in operators
            if o.builtinOptions
            for f in vars(o.builtinOptions)
        ],
        [(buffer, "data") for buffer in model.buffers if buffer.data is not None],
    ]
    for kind in rng.choice([at for at, kind in enumerate(kinds) if kind], rng.integers(1, 3)):
        table, field = kinds[kind][rng.integers(len(kinds[kind]))]
        old, number = getattr(table, field), int(rng.choice(ODD_NUMBERS))
        if field == "data":
            new = np.resize(old, -(-len(old) // 4) * 4)
            new.view(np.int32)[rng.integers(len(new) // 4)] = number
        elif isinstance(old, np.ndarray):
            new = old.tolist()
            at, count = rng.integers(len(new) + 1), rng.choice([0, 1, 1, 1, 99])
            number = rng.choice([1e-38, 1e-9, 1e9, 3e38]) if field == "scale" else number
            new[at : at + count] = [number] * rng.choice([0, 1, 1])
        else:
            new = (
                rng.integers(10)
                if field == "type"
                else type(old)(number)
                if isinstance(old, int | float)
                else old
            )
        setattr(table, field, new)
    builder = flatbuffers.Builder(1024)
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except TypeError:  # a number that its field cannot hold
        return data
    return bytes(builder.Output())


def scratched(data, rng):
    words = np.frombuffer(data, np.int32).copy()
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            words[rng.integers(len(words))] = rng.choice(ODD_NUMBERS)
        else:
            words.view(np.uint8)[rng.integers(len(data))] ^= 1 << rng.integers(8)
    return words.tobytes()


def attempt(data):
    """Import a file, and run it if that is quick. Says whether it was accepted."""
    with contextlib.suppress(NnkilnError):
        model = tflite.load(data, None, Options())
        values = [value for node in model.graph.nodes for value in node.results]
        endless = any(getattr(value.op, "bodies", None) for value in values)
        if not endless and all(value.type.max_size < 2**16 for value in values):
            inputs = [np.ones(port.type.shape, port.type.dtype) for port in model.inputs]
            model.graph.run([*inputs, *(state.initial for state in model.states)], {})
        return True
    return False


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[1] == "litert"])
def test_mutants_raise_nothing_else(name):
    net = Net.of(CASES[name][0], name)
    data = one_operator(net)
    assert attempt(data)
    for _ in range(15):
        attempt(mutant(data, net.rng))


def test_every_truncation():
    """Only padding and the ends of strings can go unnoticed."""
    data = one_operator(Net.of(CASES["int8-convolutions-litert"][0], "cut"))
    assert not any(attempt(data[:length]) for length in range(len(data) - 4))
