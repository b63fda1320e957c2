"""Each version's layout, conversion between versions, and damaged files."""

import dataclasses
import struct

import numpy as np
import pytest
from formats.gnam_networks import I16, I32, NEW, OLD, Builder, Machine, frames, speech, view
from numpy.testing import assert_array_equal

import nnkiln
from nnkiln import NnkilnError
from nnkiln.formats.gnam import file
from nnkiln.formats.gnam.records import Copy, Fragment, Pooling, State, Tensor, Transpose
from nnkiln.frontends import gnam
from nnkiln.frontends.options import ModelOptions

JUNK = b"\xa5"
X = np.arange(8, dtype="f4").reshape(1, 8)
WEIGHTS = np.arange(1, 9)
TRANSPOSITION = """<net version="11"><layers>
<layer id="0" type="Parameter"><data shape="1,8" element_type="f32"/></layer>
<layer id="1" type="Const"><data element_type="i32" shape="3" offset="0" size="12"/></layer>
<layer id="2" type="Reshape"><data special_zero="false"/></layer>
<layer id="3" type="Const"><data element_type="i8" shape="3" offset="12" size="3"/></layer>
<layer id="4" type="Transpose"/><layer id="5" type="Result"/></layers><edges>
<edge from-layer="1" to-layer="2" to-port="1"/><edge from-layer="0" to-layer="2" to-port="0"/>
<edge from-layer="2" to-layer="4" to-port="0"/><edge from-layer="3" to-layer="4" to-port="1"/>
<edge from-layer="4" to-layer="5" to-port="0"/></edges></net>"""


def pack(layout, *fields):
    return struct.pack(f"<{layout}", *fields)


def string(text, end=b"\0"):
    return pack("I", len(text) + len(end)) + text.encode() + end


def shape(*sizes):
    return pack(f"{1 + len(sizes)}I", len(sizes), *sizes).ljust(36, JUNK)


IMAGE = (bytes(128) + WEIGHTS.astype("<i2").tobytes()).ljust(4096, b"\0")
"""The input is at 0, the output and the biases of a diagonal layer at 64, its weights at 128."""


def version_1(minor, reserved=0):
    """Packed apart from the writer. It adds `WEIGHTS * x` to a running total."""
    data = b"GNAM" + pack("IHIQQ3I", 82 + reserved, 1, minor, len(IMAGE), 1, 1, 0, 0)
    data += pack("fQII", 2, 0, 2, 8) + pack("fQII", 2, 64, 4, 8) + JUNK * reserved
    data += pack("10I2QI3Q", 1, 8, 1, 8, 2, 4, 4, 1, 2, 4, 128, 64, 0, 0, 64, 64)
    return data + (pack("IQI", 1, 64, 32) if minor else b"") + IMAGE


def version_2(minor, reserved=0, xml=TRANSPOSITION):
    """The same layer. From 2.2 on, the input is rotated as 2 x 4; from 2.4 on, the output too."""
    rest = pack("?", minor < 5) if minor >= 2 else b""
    rest += pack("II", 1, 1)
    rest += pack("II?", 2, 4, minor < 5) if minor >= 4 else b""
    rest += pack("II", 1, 1) if minor >= 5 else b""
    rest += JUNK * reserved
    data = b"GNAM" + pack("IHIQQ3I", 42 + len(rest), 2, minor, len(IMAGE), 1, 1, 2, 4) + rest

    def endpoint(size, offset):
        part = pack("f", 2) + JUNK * 12 + pack("IIQ", size, 8, offset)
        if minor >= 7:
            part += shape(1, 8) + bytes([193, 10]) + (b"\1" if minor >= 8 else JUNK) + JUNK
        part += pack("I", 101) + JUNK * 4 + (string("alias") if minor >= 8 else b"")
        return part + (string(xml) + pack("Q3i3b", 15, -1, 2, 4, 0, 2, 1) if minor >= 9 else b"")

    data += string("in") if minor >= 3 else b""
    for name in ("in", "out") if 5 <= minor <= 8 else ():
        data += string(name, b"") + pack("I?", 1, True) + JUNK * 7 + pack("QQ", 2, 4)
    data += endpoint(2, 0) + (string("out") if minor >= 3 else b"") + endpoint(4, 64)
    data += pack("II", 4, 4)
    for sizes, code, offset in (((8, 1), 4, 0), ((8, 1), 5, 64), ((8,), 4, 128), ((8,), 5, 64)):
        data += shape(*sizes) + bytes(12) + pack("I", code) + JUNK * 4 + pack("Q", offset)
    data += pack("IIQI", 0, 1, 64, 32) + (string("total") + pack("f", 2) if minor >= 6 else b"")
    return data + IMAGE + (string("2023.0") + string("3.5") if minor >= 8 else b"")


@pytest.mark.parametrize("reserved", [0, 13])
@pytest.mark.parametrize("version", [(1, 0), (1, 1), *((2, minor) for minor in range(1, 10))])
def test_every_version_runs(version, reserved, tmp_path):
    data = (version_1 if version[0] == 1 else version_2)(version[1], reserved)
    (path := tmp_path / "model").write_bytes(data)
    runner = nnkiln.interpret(path)
    names = ("in", "out") if version >= (2, 3) else ("input0", "output0")
    y = WEIGHTS * (X.reshape(2, 4).T.reshape(1, 8) if version >= (2, 2) else X)
    y = y.reshape(2, 4).T.reshape(1, 8) if version >= (2, 4) else y
    for count in (1, 2):
        assert_array_equal(runner.run({names[0]: X})[names[1]], count * y)
    header = file.read_header(data)
    assert (header.version, header.version.is_unverified) == (version, version >= (2, 8))


@pytest.mark.parametrize("version", [(0, 1), (1, 2), (2, 0), (2, 10), (3, 1)])
def test_other_versions_are_refused(version):
    data = version_2(7)
    with pytest.raises(NnkilnError, match=r"version {}\.{} is not supported".format(*version)):
        file.read(data[:8] + pack("HI", *version) + data[14:])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("Transpose", "Relu", "'Relu' layer"), ("</net>", "", "not valid"), ("1,8", "1,9", "valid")],
)
def test_a_reordering_that_is_not_understood_is_refused(old, new, message):
    with pytest.raises(NnkilnError, match=f"input 'in': .*{message}"):
        gnam.load(version_2(9, xml=TRANSPOSITION.replace(old, new)), None, ModelOptions())


def test_the_header_alone_can_be_read():
    header = file.read_header(file.write(speech().network(), OLD)[:82])
    assert (header.image_bytes, header.layer_count, header.grouping) == (8192, 4, 1)
    assert header.inputs[0].rotation == (Fragment(8, 12),)
    assert (header.inputs[0].scale, header.outputs[0].tensor.shape) == (8000, (1, 5))


def test_writing_loses_nothing():
    b = speech()
    x = b.input(16, 2)
    b.layers += [Transpose(x, view(x, (2, 16))), Copy(x, x, 2, 1)]
    b.convolution(view(x, (1, 32)), 8, 4)
    b.output(b.convolution(view(x, (1, 32)), 8, 4, pooling=Pooling("sum", 3, 2)), False)
    assert file.read(file.write(b.network(), NEW)) == b.network()


def test_layers_move_between_the_versions():
    first = speech().network()
    old = file.read(file.write(first, OLD))
    again = file.read(file.write(old, NEW))
    assert again.layers == first.layers
    machines = [Machine(network) for network in (first, old, again)]
    for x in frames(first, 3):
        expected, *others = (machine.run(x) for machine in machines)
        assert_array_equal(others, [expected, expected])


def altered(network, part, at, **changes):
    items = list(getattr(network, part))
    items[at] = dataclasses.replace(items[at], **changes)
    return dataclasses.replace(network, **{part: tuple(items)})


def test_what_version_1_cannot_hold_is_named():
    network = speech().network()
    x = network.layers[0].input
    short = Builder()
    short.output(short.convolution(short.input(32, interleaved=False), 16, 8))
    flat = Builder()
    flat.output(flat.affine(view(flat.input(8, 2, interleaved=False), (8, 2)), 8))
    for changed, message in (
        (dataclasses.replace(network, layers=(*network.layers, Copy(x, x, 1, 8))), r"4 \(copy\)"),
        (dataclasses.replace(network, layers=(Transpose(x, x),)), r"layer 0 \(transpose\)"),
        (dataclasses.replace(network, layers=network.layers * 256), "1023 layers"),
        (dataclasses.replace(network, layers=network.layers[1:]), "input 'x0'.*rotate"),
        (dataclasses.replace(network, outputs=network.outputs * 2), "one output"),
        (altered(network, "outputs", 0, rotation=(Fragment(1, 5),)), "output 'y0'.*rotate"),
        (short.network(), r"layer 0 \(convolution\).*16 coefficients"),
        (flat.network(), "input 'x0'.*grouped"),
    ):
        with pytest.raises(NnkilnError, match=message):
            file.write(changed, OLD)


@pytest.mark.parametrize(
    ("part", "at", "changes", "message"),
    [
        ("layers", 3, {"weights": Tensor(4032, (5, 8), I16)}, r"3 \(affine\): its weights would"),
        ("layers", 3, {"biases": Tensor(2**64 - 2, (5,), I32)}, "its biases would take bytes"),
        ("layers", 3, {"biases": Tensor(0, (4,), I32)}, r"has to be int32\[5\]"),
        ("layers", 3, {"input": Tensor(0, (8, 9), I16)}, "vectors is 9"),
        ("layers", 3, {"input": Tensor(1, (8, 1), I16)}, "odd offset"),
        ("layers", 0, {"input": Tensor(0, (1, 1, 12, 8), I16)}, "2-D convolution"),
        ("layers", 0, {"stride": 0}, "stride is 0"),
        ("layers", 0, {"pooling": Pooling("max", 7, 2)}, "window is 7"),
        ("inputs", 0, {"scale": float("nan")}, "input 'x0': its scale factor is nan"),
        ("inputs", 0, {"rotation": (Fragment(8, 13),)}, "covers 104 elements"),
        ("outputs", 0, {"tensor": Tensor(4080, (1, 5), I32)}, "output 'y0': it would take"),
        ("states", 0, {"size": 4096}, "state 'h' would take"),
    ],
)
def test_offsets_and_sizes_are_checked(part, at, changes, message):
    with pytest.raises(NnkilnError, match=message):
        file.read(file.write(altered(speech().network(), part, at, **changes), NEW))


def test_the_last_byte_of_the_image_can_be_used():
    network = dataclasses.replace(speech().network(), states=(State("end", 4094, 2),))
    assert file.read(file.write(network, NEW)) == network


@pytest.mark.parametrize("version", [OLD, NEW], ids=str)
def test_every_truncation_is_refused(version):
    data = file.write(speech().network(), version)
    for size in range(len(data)):
        with pytest.raises(NnkilnError, match="truncated"):
            gnam.load(data[:size], None, ModelOptions())
