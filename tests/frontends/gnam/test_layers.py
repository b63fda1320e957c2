"""Both engines against a plain execution of the layers on the image."""

import numpy as np
import pytest
from formats.gnam_networks import I8, I16, I32, OLD, Builder, Machine, frames, speech, view
from numpy.testing import assert_array_equal

import nnkiln
from nnkiln import NnkilnError
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    SEGMENT,
    Affine,
    Convolution,
    Copy,
    Diagonal,
    Fragment,
    Pooling,
    State,
    Tensor,
    Transpose,
)
from nnkiln.frontends.gnam.importer import import_network
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import ops


def assert_exact(runner, network, count=4):
    """Over several frames, and again after a reset."""
    inputs, machine = frames(network, count), Machine(network)
    expected = [machine.run(x) for x in inputs]
    for _ in range(2):
        for x, wanted in zip(inputs, expected, strict=True):
            named = {
                info.name: array for info, array in zip(runner.inputs, x.values(), strict=True)
            }
            for (name, found), y in zip(runner.run(named).items(), wanted, strict=True):
                assert_array_equal(found, y, err_msg=name, strict=True)
        runner.reset()


def sums(b):
    """From far inside int32 to far beyond it, where rows saturate chunk by chunk."""
    for width, vectors, bits in ((40, 1, 10), (16, 3, 14), (64, 2, 16), (24, 4, 8), (1600, 8, 16)):
        b.exact_output(b.affine(b.input(width, vectors), 9, bits))
    b.exact_output(b.affine(b.input(2048), 5, bits=8))
    x = b.input(24, 2)
    for bits in (8, 16):
        b.exact_output(b.diagonal(x, bits))


def windows(b):
    x = b.input(96, interleaved=False)
    for length, stride, bits, pooling in (
        (16, 3, 12, None),
        (48, 8, 16, Pooling("max", 3, 2)),
        (16, 4, 16, Pooling("sum", 6, 4)),
    ):
        b.exact_output(b.convolution(x, length, stride, bits, pooling))
    b.output(b.convolution(x, 8, 8, pooling=Pooling("max", 2, 3), activation=b.segments()))


def activations(b):
    x = b.input(200, 2)
    for count, bits, weight_bits in ((2, 16, 2), (5, 24, 10), (128, 32, 16)):
        b.output(b.diagonal(x, weight_bits, b.segments(count, bits)))
    # One segment spans all of int32, and the first two start together.
    edges = np.array([(-(2**31), 5, 1), (-(2**31) + 3, 32767, -32768)], SEGMENT)
    b.output(b.diagonal(x, 8, b.put(edges)))


def movement(b):
    fragments = (Fragment(2, 3), Fragment(1, 4, False), Fragment(3, 2))
    x = b.input(16, 3, rotation=fragments)
    flat, block = b.random((3, 16), I16), b.random((4, 24), I16)
    b.layers += [Transpose(x, flat), Copy(flat, block, 2, 8)]
    b.output(block, interleaved=False, rotation=(Fragment(4, 6),))
    b.output(x, rotation=(Fragment(2, 8),))


def shared_regions(b):
    """Weights and biases from other layers, writes over inputs, and states listed or not."""
    x, kept, unlisted = b.input(16), b.random((16, 1), I16), b.random((16, 1), I16)
    b.states.append(State("kept", kept.offset, 32))
    wide = b.affine(unlisted, 16)
    b.add(Diagonal, x, (16, 1), view(kept, (16,)), view(wide, (16,)), b.segments(), at=kept.offset)
    b.affine(x, 6, activation=b.segments(), at=x.offset)
    b.affine(x, 3, at=unlisted.offset + 2)
    pair = view(x, (8, 2))
    b.exact_output(b.add(Affine, pair, (2, 2), view(kept, (2, 8)), view(x, (2,), I32), None))
    compound = view(wide, (4,), COMPOUND_BIAS)
    b.exact_output(b.add(Affine, pair, (4, 2), view(kept, (4, 8), I8), compound, None))


@pytest.mark.parametrize("engine", [nnkiln.interpret, nnkiln.compile])
@pytest.mark.parametrize("build", [sums, windows, activations, movement, shared_regions])
def test_layers(build, engine, tmp_path):
    build(b := Builder())
    assert_exact(engine(b.save(tmp_path / "model.gna")), b.network())


def test_version_1_on_the_plain_c_target(tmp_path):
    b = speech()
    assert_exact(nnkiln.compile(b.save(tmp_path / "model.gna", OLD), target="generic"), b.network())


@pytest.mark.parametrize("seed", range(20))
def test_layers_that_trample_one_small_region(seed, tmp_path):
    b = Builder(seed)
    x, rng = b.input(16, 2), b.rng
    b.random((128,), I16)

    def somewhere(shape, dtype=I16):
        return Tensor(x.offset + 2 * int(rng.integers(80)), shape, dtype)

    for _ in range(6):
        source, at = somewhere((8, 2)), somewhere(()).offset
        activation = b.segments(4) if rng.random() < 0.5 else None
        match rng.integers(5):
            case 0:
                b.affine(source, 5, rng.choice([8, 16]), activation, at)
            case 1:
                constants = (somewhere((8,)), somewhere((8,), I32))
                b.add(Diagonal, source, (8, 2), *constants, activation, at=at)
            case 2:
                constants = (somewhere((4, 8)), somewhere((4,), I32), activation)
                b.add(Convolution, somewhere((1, 16)), (1, 3, 4), *constants, 4, None, at=at)
            case 3:
                b.layers.append(Copy(somewhere((2, 16)), somewhere((3, 8)), 2, 5))
            case 4:
                b.layers.append(Transpose(source, somewhere((2, 8))))
    b.output(view(x, (1, 100)), interleaved=False)
    assert_exact(nnkiln.interpret(b.save(tmp_path / "model.gna")), b.network(), count=3)


@pytest.mark.parametrize("engine", [nnkiln.interpret, nnkiln.compile])
def test_inputs_round_away_from_zero_and_saturate(engine, tmp_path):
    b = Builder()
    x = b.input(8, scale=2.0)
    b.diagonal(x)
    b.output(x)
    given = np.array([[0.25, -0.25, 0.75, -1.25, 0.2, 1e9, -np.inf, np.nan]], "f4")
    (found,) = engine(b.save(tmp_path / "model.gna")).run({"x0": given}).values()
    assert_array_equal(found, np.array([[1, -1, 2, -3, 0, 32767, -32768, 0]], "f4") / 3)


def test_sums_stay_in_the_vector_types():
    """int16 by int16 or int8 into int32, and in one product where the weights allow."""
    for bits, count in ((8, 1), (10, 1), (16, 2)):
        b = Builder()
        b.output(b.affine(b.input(64), 16, bits, b.segments()))
        nodes = import_network(b.network(), ModelOptions()).graph.nodes
        products = [node for node in nodes if isinstance(node.op, ops.MatMul)]
        assert [node.op.dtype for node in products] == [I32] * count
        assert all(node.args[0].dtype == I16 and node.args[1].node.is_static for node in products)
        assert all(value.dtype.itemsize <= 4 for node in nodes for value in node.results)


def test_padding_that_zero_weights_ignore_is_not_state():
    b = Builder()
    x, weights = b.input(5), np.zeros((8, 8), I16)
    weights[:, :5] = 1
    y = b.add(Affine, view(x, (8, 1)), (8, 1), b.put(weights), b.random((8,), I32), None, at=0)
    b.output(y)
    assert import_network(b.network(), ModelOptions()).states == ()


def test_refusals(tmp_path):
    b = Builder()
    x, table = b.input(8), b.segments(4)
    b.output(b.diagonal(x, activation=table))
    path = b.save(tmp_path / "model.gna")
    with pytest.raises(NnkilnError, match="fixed sizes"):
        nnkiln.interpret(path, input_shapes={"x0": (2, 8)})
    b.image[table.offset : table.offset + 4] = b"\xff\xff\xff\x7f"
    with pytest.raises(NnkilnError, match=r"layer 0 \(diagonal\).*out of order"):
        nnkiln.interpret(b.save(path))
    b = Builder()
    x, table = b.input(8), b.segments(4)
    b.output(b.diagonal(x, activation=table, at=table.offset))
    with pytest.raises(NnkilnError, match="writes over its activation"):
        nnkiln.interpret(b.save(path))
