"""Kaldi's archives. The compressed ones, and what they decode to, come from Kaldi's own code."""

import contextlib
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nnkiln import NnkilnError
from nnkiln.formats.kaldi import is_archive, read_archive, write_archive

MATRIX = [[-3, 10], [-1.5, 10.5]]
SHAPE = b"\4\2\0\0\0\4\2\0\0\0"
OBJECTS = {
    "FM": (b"\0BFM " + SHAPE + struct.pack("<4f", -3, 10, -1.5, 10.5), MATRIX),
    "DM": (b"\0BDM " + SHAPE + struct.pack("<4d", -3, 10, -1.5, 10.5), MATRIX),
    "FV": (b"\0BFV \4\2\0\0\0" + struct.pack("<2f", -3, 10), MATRIX[:1]),
    "DV": (b"\0BDV \4\2\0\0\0" + struct.pack("<2d", -3, 10), MATRIX[:1]),
    "CM": (
        b"\0BCM "
        + bytes.fromhex("000040c0 00000442 08000000 02000000 000046174d36175d d9649b6c6cb2ffff")
        + bytes.fromhex("002040486090c0ff 00204e40ff5c6bc0"),
        np.transpose(
            [
                [-3, -1.4999313, 0.0001373291, 0.2501173, 1.0000572, 2.499937, 3.999817, 9.000046],
                [10.000092, 10.500114, 11.984503, 11.000137, 30, 12.968867, 14.023544, 20.000046],
            ]
        ),
    ),
    "CM2": (
        b"\0BCM2 " + bytes.fromhex("000040c0 00007041 03000000 02000000 0000dddd991965e63333ffff"),
        [[-3, 10], [-1.5001144, 10.499886], [0, 12]],
    ),
    "CM3": (
        b"\0BCM3 " + bytes.fromhex("000040c0 00007041 03000000 02000000 00dd19e533ff"),
        [[-3, 10], [-1.5294118, 10.470589], [0, 12]],
    ),
    "text matrix": (b" [\n  -3 10 \n  -1.5 10.5 ]", MATRIX),
    "text vector": (b" [ -3 1e+01 ]", MATRIX[:1]),
}


def test_every_kind_in_one_archive():
    data = b"".join(b"u%d %s" % (n, stored) for n, (stored, _) in enumerate(OBJECTS.values()))
    found = read_archive(data)
    assert [key for key, _ in found] == [f"u{n}" for n in range(len(OBJECTS))]
    for (_, frames), (_, expected) in zip(found, OBJECTS.values(), strict=True):
        assert_array_equal(np.float32(frames), np.float32(expected), strict=True)


TEXT = "é  [\n  -3 10 \n  -1.5 10.5 ]\nb  [ 1 2 ]\n"


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \t\n\n"),
        TEXT.replace(" ", "\t"),
        "\ufeff" + TEXT.replace("b", "\ufeffb"),
        "\né [-3 10; -1.5 10.5]\nb\n[1 2]",
    ],
    ids=ascii,
)
def test_text_as_people_save_it(text):
    assert is_archive(text.encode())
    found = {key: frames.tolist() for key, frames in read_archive(text.encode())}
    assert found == {"é": MATRIX, "b": [[1, 2]]}


def test_writing_gives_kaldis_bytes():
    assert write_archive({"u": np.array(MATRIX)}) == b"u " + OBJECTS["FM"][0]
    assert write_archive({"u": np.zeros((0, 3))}) == b"u \0BFM \4\0\0\0\0\4\0\0\0\0"


def test_keys_that_are_not_utf8_keep_their_bytes():
    data = b"".join(key + OBJECTS["FM"][0] for key in (b"caf\xe9 ", b"caf\xe8 "))
    assert write_archive(dict(read_archive(data))) == data


@pytest.mark.parametrize("kind", OBJECTS)
def test_a_cut_is_an_error_that_names_the_place(kind):
    whole = b"a [ 1 ]\nb " + OBJECTS[kind][0]
    for end in range(9, len(whole)):
        place = "at byte 8 is not a key" if end < 12 else r"'b': it is cut short: .* byte \d+"
        with pytest.raises(NnkilnError, match=place):
            read_archive(whole[:end])


@pytest.mark.parametrize("kind", OBJECTS)
def test_damage_gives_frames_or_an_error(kind):
    whole = b"a " + OBJECTS[kind][0]
    for at in range(len(whole)):
        for byte in b"\0\x7f\x80\xff":
            with contextlib.suppress(NnkilnError):
                damaged = whole[:at] + bytes([byte]) + whole[at + 1 :]
                assert all(frames.ndim == 2 for _, frames in read_archive(damaged))


HUGE = struct.pack("<i", 2**31 - 1)


def test_an_empty_matrix_takes_no_memory_for_its_rows():
    found = read_archive(b"a [ ] b \0BCM " + bytes(8) + HUGE + bytes(4))
    assert [frames.shape for _, frames in found] == [(0, 0), (2**31 - 1, 0)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a \0BDM \4" + HUGE + b"\4" + HUGE, "cut short"),
        (b"a \0BCM " + bytes(8) + HUGE * 2, "cut short"),
        (b"a \0BFV \4\xff\xff\xff\xff", r"its shape is \[1, -1\]"),
        (b"a \0B\4\1\0\0\0\4\7\0\0\0", "not a matrix or a vector of floats"),
        (b"a [ 1 2\n 3 ]", "frame 1 has 1 values, but frame 0 has 2"),
        (b"a [ 1 2\n 3 4,5 ]", "frame 1 holds '4,5', not a number"),
        (b"a [ 1 2\nb [ 3 4 ]", r"'a': it is cut short: no \] closes the \[ at byte 2"),
        (TEXT.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_refusals(data, message):
    with pytest.raises(NnkilnError, match=message):
        read_archive(data)
