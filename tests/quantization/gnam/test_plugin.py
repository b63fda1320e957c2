"""What `nnkiln export` writes is read rightly by Intel's plugin, whose rules are repeated here."""

import dataclasses
from functools import partial
from pathlib import Path

import commands
import numpy as np
import onnxruntime
import pytest
from formats.gnam_networks import Builder, Machine, view
from numpy.testing import assert_allclose, assert_array_equal
from quantization.gnam import float_models

from nnkiln import interpret
from nnkiln.cli.main import main
from nnkiln.formats.gnam import file
from nnkiln.formats.gnam.records import Fragment

EXPORT = "export model.onnx --calibration data.npz -o new.gna"


@pytest.fixture
def nnkiln(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return partial(commands.output, main, capture=capsys)


def in_plugin(inputs):
    """Runs new.gna. Scales and outputs go by position, with names in the order of their bytes."""
    network = file.read(Path("new.gna").read_bytes())
    for endpoint in (*network.inputs, *network.outputs):
        shape = endpoint.tensor.shape
        assert len(shape) in (1, 2, 4) or (len(shape), *shape[:1]) == (3, 1)
        covered = sum(fragment.rows * fragment.columns for fragment in endpoint.rotation)
        assert covered in (0, endpoint.tensor.size // endpoint.vectors)
    scales = dict(
        zip(sorted(inputs, key=str.encode), (e.scale for e in network.inputs), strict=True)
    )
    listed = {e.name: inputs[e.name] for e in network.inputs}
    rescaled = tuple(dataclasses.replace(e, scale=scales[e.name]) for e in network.inputs)
    outputs = Machine(dataclasses.replace(network, inputs=rescaled)).run(listed)
    return dict(
        zip(sorted((e.name for e in network.outputs), key=str.encode), outputs, strict=True)
    )


def check_export(nnkiln, net, outputs, data):
    """Gives the report."""
    net.save("model.onnx", outputs)
    np.savez("data.npz", **data)
    report, last = nnkiln(EXPORT), {name: x[-1, ...] for name, x in data.items()}
    found, wanted = in_plugin(last), onnxruntime.InferenceSession("model.onnx").run(outputs, last)
    for name, y in zip(outputs, wanted, strict=True):
        assert_allclose(found[name].ravel(), y.ravel(), atol=2e-3 * max(abs(y).max(), 1))
    return report


def test_names_are_sorted(nnkiln):
    n = float_models.Net()
    gains = {"\u00e9": 1, "a": 20, "Z": 0.1}
    first, second, third = (n.input(1, 8, name=name) for name in gains)
    hidden = n.Add(n.dense(first, 8, 8), third)
    data = {name: gain * n.weights(20, 1, 8) for name, gain in gains.items()}
    report = check_export(nnkiln, n, [n.Tanh(hidden), n.Add(hidden, second)], data)
    assert "'Z' [1, 8], 'a' [1, 8], '\u00e9' [1, 8]" in report
    assert "warning" not in report
    assert "clips" not in report


@pytest.mark.parametrize(
    ("shape", "stored"),
    [((4, 2, 8), (4, 16)), ((1, 2, 8), (1, 2, 8)), ((2, 1, 2, 3, 2), (2, 12)), ((), (1, 1))],
    ids=str,
)
def test_ranks(shape, stored, nnkiln):
    n = float_models.Net()
    check_export(nnkiln, n, [n.Tanh(n.input(*shape))], {"x": n.weights(20, *shape)})
    runner = interpret("new.gna")
    assert [port.shape for port in (*runner.inputs, *runner.outputs)] == [stored] * 2


def test_an_outlier_is_left_out_of_the_scales(nnkiln):
    n = float_models.Net()
    y, x = float_models.perceptron(n), n.weights(30, 1, 39)
    x[4, 0, 0] = 1e6
    report = check_export(nnkiln, n, [y], {"x": x})
    assert "as outliers: sample 4\n" in report
    assert "in the worst (sample 4)" in report
    assert "that is a large error" in nnkiln(f"{EXPORT} --keep-outliers")


def test_a_conversion_puts_a_file_right_and_the_old_one_opens_as_it_is(nnkiln):
    b = Builder()
    for scale, rotation in ((100.0, (Fragment(2, 3),)), (8000.0, ())):
        b.output(b.affine(b.input(16, 4, scale=scale, rotation=rotation), 6))
    b.inputs.reverse()
    b.outputs.reverse()
    b.inputs[0] = dataclasses.replace(b.inputs[0], tensor=view(b.inputs[0].tensor, (4, 2, 8)))
    old = interpret(b.save(Path("old.gna")))
    assert [(port.name, port.shape) for port in old.inputs] == [("x1", (4, 2, 8)), ("x0", (4, 16))]
    assert "'x0' [4, 16], 'x1' [4, 16]" in nnkiln("export old.gna -o new.gna")
    x = {port.name: b.rng.standard_normal(port.shape, np.float32) for port in old.inputs}
    found = in_plugin(x)
    for name, y in old.run(x).items():
        assert_array_equal(found[name], y)


def test_a_last_convolution_of_int16_does_not_go_to_version_1(nnkiln):
    b = Builder()
    x = b.input(96, interleaved=False)
    b.output(b.convolution(x, 48, 8, activation=b.segments()), interleaved=False)
    b.save(Path("old.gna"))
    error = nnkiln("export old.gna -o new.gna --gnam-version 1.1", fails=True)
    assert "misreads the int16 output of a last convolution" in error
