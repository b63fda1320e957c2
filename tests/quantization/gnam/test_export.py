"""Exported models against onnxruntime, on data that calibration did not see."""

import numpy as np
import onnxruntime
import pytest
from formats.gnam_networks import NEW, OLD, Machine, activate
from quantization.gnam import float_models

from nnkiln import NnkilnError
from nnkiln.formats.gnam import file
from nnkiln.formats.gnam.records import Affine, Convolution, Fragment
from nnkiln.frontends import onnx
from nnkiln.frontends.options import ModelOptions
from nnkiln.quantization.calibration.data import from_arrays
from nnkiln.quantization.gnam import segments
from nnkiln.quantization.gnam.assembly import Settings, assemble


@pytest.fixture
def export(tmp_path):
    """Gives the network as read back from its file, and the RMS errors relative to float."""

    def run(build, batch=1, version=NEW, bits=16, gain=1, seed=0):
        net = float_models.Net(seed)
        path = net.save(tmp_path / "model.onnx", build(net, batch))
        model = onnx.load(path.read_bytes(), path, ModelOptions(state=net.state))
        shapes = {name: shape for name, shape in net.shapes.items() if name not in net.state}
        data = {name: gain * net.weights(80, *shape) for name, shape in shapes.items()}
        samples = from_arrays({name: x[:64] for name, x in data.items()}, model)
        network = file.read(file.write(assemble(model, samples, Settings(version, bits)), version))
        assert_within_limits(network, version)

        session, machine = onnxruntime.InferenceSession(path), Machine(network)
        names = [output.name for output in session.get_outputs()]
        state = {name: np.zeros(net.shapes[name], "f4") for name in net.state}
        expected, found = [], []
        for frame in range(64, 80):
            inputs = {name: x[frame] for name, x in data.items()}
            results = dict(zip(names, session.run(None, inputs | state), strict=True))
            state = {name: results[source] for name, source in net.state.items()}
            names_in_file = sorted(port.name for port in model.outputs)
            expected.append([results[name].ravel() for name in names_in_file])
            found.append([y.ravel() for y in machine.run(inputs)])
        pairs = zip(zip(*expected, strict=True), zip(*found, strict=True), strict=True)
        return network, max(rms(np.subtract(a, b)) / rms(a) for a, b in pairs)

    return run


def rms(x):
    return np.sqrt(np.mean(np.square(x, dtype="f8")))


def assert_within_limits(network, version):
    assert len(network.image) % 4096 == 0
    assert all(e.tensor.offset % 64 == 0 for e in (*network.inputs, *network.outputs))
    for layer in network.layers:
        assert all(tensor.offset % 64 == 0 for tensor in layer.operands.values())
        if isinstance(layer, Convolution):
            filters, length = layer.weights.shape
            assert (filters % 4, length % 8, layer.input.size % 8) == (0, 0, 0)
            assert length >= (48 if version == OLD else 8)
            assert not layer.pooling or layer.pooling.stride <= layer.pooling.window
        else:
            assert layer.input.shape[0] % 8 == 0


def kinds(network):
    return "".join(layer.kind[0] for layer in network.layers)


@pytest.mark.parametrize(("batch", "version"), [(1, OLD), (3, NEW)], ids=str)
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        *(("perceptron", 1e-3), ("wide", 1e-3), ("curves", 2e-3), ("residual", 1e-3)),
        *(("lstm", 1e-3), ("gru_over_time", 1e-3), ("delay_line", 1e-3), ("weights_first", 1e-3)),
        *(("convolutions", 1e-3), ("channels_first_output", 1e-3), ("images", 2e-3)),
        *(("normalized", 5e-3), ("gated_and_padded", 1e-3)),
    ],
)
def test_error(name, tolerance, batch, version, export):
    network, error = export(getattr(float_models, name), batch, version)
    assert error < tolerance
    assert network.inputs[0].vectors == batch


@pytest.mark.parametrize("name", ["channels_first_output", "images", "gated_and_padded"])
def test_error_of_convolution_layers_in_version_2(name, export):
    network, error = export(getattr(float_models, name))
    assert error < 2e-3
    assert "c" in kinds(network)


@pytest.mark.parametrize(
    ("name", "batch"), [("perceptron", 8), ("wide", 1), ("lstm", 8), ("convolutions", 1)]
)
def test_error_with_8_bits(name, batch, export):
    network, error = export(getattr(float_models, name), batch, OLD, bits=8)
    assert error < 0.015
    assert {x.weights.dtype.name for x in network.layers if isinstance(x, Affine)} == {"int8"}


@pytest.mark.parametrize("seed", range(12))
def test_random_chains(seed, export):
    version, batch = (OLD, NEW)[seed % 2], 1 + (seed % 3 == 0)
    assert export(float_models.random_chain, batch, version, seed=seed)[1] < 2e-3


@pytest.mark.parametrize("gain", [1e-6, 1e6])
def test_the_size_of_the_data_does_not_matter(gain, export):
    def unbiased(n, batch):
        return n.MatMul(n.Relu(n.MatMul(n.input(batch, 9), n.weights(9, 9))), n.weights(9, 3))

    assert export(unbiased, gain=gain)[1] < 1e-3


def test_several_inputs_and_outputs(export):
    network, error = export(float_models.several, batch=2)
    assert error < 1e-3
    assert [e.name for e in network.inputs] == ["a", "b"]
    with pytest.raises(NnkilnError, match="one input and one output, not 2 and 4"):
        export(float_models.several, version=OLD)


def test_layers_are_few(export):
    assert kinds(export(float_models.perceptron)[0]) == "aaa"
    assert kinds(export(float_models.curves)[0]) == "a" * 8
    network = export(float_models.convolutions)[0]
    assert kinds(network) == "ccca"
    assert network.inputs[0].rotation == (Fragment(8, 41),)
    network = export(float_models.channels_first_output)[0]
    assert kinds(network) == "c"
    assert network.outputs[0].rotation == (Fragment(13, 16),)
    assert network.outputs[0].tensor.shape == (1, 16, 1, 13)
    assert [state.name for state in export(float_models.lstm)[0].states] == ["h", "c"]


@pytest.mark.parametrize("bits", [8, 16])
def test_no_input_takes_a_narrow_layer_out_of_int32(bits, export):
    network = export(float_models.perceptron, bits=bits)[0]
    for layer in network.layers:
        weights, biases = Machine(network).real_constants(layer)
        assert 2**27 < (np.abs(weights).sum(axis=1) * 2**15 + np.abs(biases)).max() < 2**31


def test_a_wide_layer_leaves_room_for_larger_data(export):
    network = export(float_models.wide)[0]
    weights, biases = Machine(network).real_constants(network.layers[0])
    x = np.random.default_rng(1).standard_normal((1504, 64)) * network.inputs[0].scale
    assert 2**26 < np.abs((weights @ x).T + biases).max() < 2**29


@pytest.mark.parametrize(
    ("curve", "most_segments", "largest_error"),
    [
        (lambda x: np.maximum(x - 12345, 0) / 256, 4, 1.5),
        (lambda x: 32767 * np.tanh(x / 2**21), 128, 4),
        (lambda x: np.where(x < 1000, -5, 9000), 3, 0),
        (lambda x: np.full(x.shape, 7), 2, 0),
    ],
)
def test_segments_follow_a_curve(curve, most_segments, largest_error):
    table, x = segments.fit(curve, 2**24), np.linspace(-(2**24), 2**24, 1001).astype("i8")
    assert 2 <= len(table) <= most_segments
    assert np.abs(activate(x, table) - curve(x).clip(-32768, 32767)).max() <= largest_error


def test_the_identity_is_exact():
    x = np.array([-32768, -32767, -1, 0, 1, 32767])
    assert np.array_equal(activate(x, segments.IDENTITY), x)


def unsupported(n, batch):
    x = n.input(batch, 4, 4)
    return n.MatMul(n.CumSum(x, np.array(1)), x)


@pytest.mark.parametrize(
    ("build", "batch", "message"),
    [
        (unsupported, 1, r"(?s)'cumsum0': no GNAM layer.*'matmul1': its weights depend"),
        (float_models.perceptron, 9, "batch size is 9"),
        (lambda n, batch: n.Softmax(n.input(batch, 4), axis=0), 2, "softmax0.*mixes the 2"),
        (lambda n, batch: n.Add(n.input(batch, 4), n.weights(2, 4)), 2, "treats them differently"),
        (lambda n, batch: n.Transpose(n.input(batch, 4)), 2, "batch of 2 to come first"),
        (lambda n, batch: n.ArgMax(n.input(batch, 4)), 1, "only float models"),
        (lambda n, batch: n.Sqrt(n.input(batch, 4)), 1, "'sqrt0' gives NaN"),
        (lambda n, batch: n.Relu(n.input(batch, 65536)), 1, "'relu0'.*at most 65,528"),
        (lambda n, batch: n.Transpose(n.input(batch, 99, 99), perm=[0, 2, 1]), 2, "too many"),
    ],
)
def test_refusals(build, batch, message, export):
    with pytest.raises(NnkilnError, match=message):
        export(build, batch)
