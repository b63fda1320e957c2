"""The parameter file."""

import dataclasses
import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from runtime import handmade

from nnkiln import NnkilnError
from nnkiln.backend.package import parameters
from nnkiln.formats.nnmp import params, records


def written(program):
    layout = parameters.layout_of(program)
    params.write(layout, parameters.weights(program, layout), file := io.BytesIO())
    return file.getvalue()


def read(data):
    return params.read(memoryview(data))


def model_hash(**changes):
    return parameters.layout_of(handmade.program(**changes)).preamble.model_hash


def test_it_reads_back():
    program = handmade.program()
    layout = read(written(program))
    assert layout.description == parameters.describe(program)
    assert layout.description.inputs[0].name == handmade.HOSTILE
    assert layout.preamble.model_hash == model_hash()


def test_the_layout_is_the_documented_one():
    """Read by the numbers in docs/parameter-file.md, which may never change."""
    data = written(handmade.program())

    def at(format, offset):
        return struct.unpack_from(f"<{format}", data, offset)

    def text(offset):
        start, size = at("II", offset)
        return data[start : start + size].decode()

    def numbers(offset):
        start, count, size = at("III", offset)
        return [at("q", start + i * size)[0] for i in range(count)]

    total, start, size = at("QQQ", 24)
    assert at("4sI", 0) == (b"NNMP", 2)
    assert at("IIHH", 12) == (zlib.crc32(data[16:start]), zlib.crc32(data[start:]), 184, 4)
    assert (total, start % 64, size) == (len(data), 0, 320)
    assert data[start:] == struct.pack("<f60x", 10) + bytes(range(1, 256)) + b"\0"
    assert (at("qqqq", 48), text(80)) == ((64, 128, 22, 30), "generic")

    tables = [at("III", offset) for offset in range(88, 148, 12)]
    assert [table[1:] for table in tables] == [(2, 88), (3, 88), (1, 32), (2, 76), (1, 104)]
    inputs, _, given, state, step = (table[0] for table in tables)
    q = inputs + 88
    assert (text(q), text(q + 8), at("qqdq", q + 16)) == ("q", "int8", (1, 2, 0.5, -1))
    assert (numbers(inputs + 48), text(at("I", inputs + 60)[0])) == ([5], "n")
    assert (text(given), at("qqq", given + 8)) == ("n", (1, 5, 1))
    assert (at("qq", q + 72), at("qq", 168)) == ((-1, 0), (0, 0))
    assert (text(state), numbers(state + 16), at("qq", state + 28)) == ("total", [1], (0, 4))
    assert (text(step), text(step + 8), text(at("I", step + 16)[0])) == ("add", "add_i8", "layer")
    operand, result = at("I", step + 28)[0], at("I", step + 40)[0]
    assert (text(operand), numbers(result + 8)) == ("int8", [2])
    assert (numbers(step + 52), numbers(step + 64)) == ([1, 2], [0, 1, 2, 3])
    assert (at("qq", at("I", step + 76)[0]), at("qq", step + 88)) == ((64, 255), (7, 68))


def test_the_hash_covers_what_the_code_assumes_and_nothing_else():
    assert model_hash() == model_hash(weights=bytes(255)) == model_hash(layer="another\nname")
    others = [
        model_hash(weights=bytes(256)),
        model_hash(scale=0.75),
        model_hash(longest=6),
    ]
    assert len({model_hash(), *others}) == 4


def test_every_truncation_and_every_changed_byte_is_refused():
    data = written(handmade.program())
    for size in range(len(data)):
        with pytest.raises(NnkilnError, match=r"bytes|NNMP"):
            read(data[:size])
    # Only the code that goes with a file can tell that its model hash is wrong.
    for at in (*range(8), *range(12, len(data))):
        with pytest.raises(NnkilnError):
            read(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])


def test_a_wrong_description_under_a_right_checksum_raises_nothing_else():
    data, random = written(handmade.program()), np.random.default_rng(0)
    start, accepted = read(data).preamble.weights_offset, 0
    for _ in range(1000):
        mutated = bytearray(data)
        mutated[random.integers(20, start)] = random.choice([0, 1, 128, 255])
        struct.pack_into("<I", mutated, 12, zlib.crc32(mutated[16:start]))
        with suppress(NnkilnError):
            accepted += bool(read(mutated))
    assert 0 < accepted < 1000


def test_a_file_of_nnc_is_told_as_such():
    with pytest.raises(NnkilnError, match="version 1 is nnc's"):
        read(struct.pack("<4sII", b"NNMP", 1, 0))


def test_fields_that_are_added_later_are_skipped():
    def record(name, /, **fields):
        return dataclasses.make_dataclass(name, fields.items())

    old_item, new_item = record("Item", name=str), record("Item", name=str, extra=float)
    old = record("Root", items=tuple[old_item, ...])
    new = record("Root", items=tuple[new_item, ...], extra=str)
    data = records.encode(new((new_item("a", 1), new_item("b", 2)), "more"), 0)
    decoded = records.decode(old, data, 0, records.size_of(new))
    assert decoded == old((old_item("a"), old_item("b")))


def test_fields_that_an_older_file_lacks_take_their_defaults():
    old = dataclasses.make_dataclass("Root", [("name", str)])
    new = dataclasses.make_dataclass("Root", [("name", str), ("extra", int, 7)])
    data = records.encode(old("long enough to be misread"), 0)
    assert records.decode(new, data, 0, records.size_of(old)) == new(data[8:].decode(), 7)
    with pytest.raises(NnkilnError, match="too short"):
        records.decode(new, data, 0, records.size_of(old) - 1)


NAMES = dataclasses.make_dataclass("Names", [("names", tuple[str, ...])])


@pytest.mark.parametrize(("count", "copies"), [(10, 1), (1000, 24)])
def test_a_text_is_shared_as_far_as_a_reader_allows(count, copies):
    record = NAMES(("n" * 1000,) * count)
    data = records.encode(record, 0)
    assert copies <= data.count(b"n" * 1000) < 1.5 * copies
    assert records.decode(NAMES, data, 0, records.size_of(NAMES)) == record


def test_a_small_file_cannot_stand_for_a_huge_description():
    data = struct.pack("<III", 12, 1000, 8) + struct.pack("<II", 8012, 1000) * 1000 + b"n" * 1000
    with pytest.raises(NnkilnError, match="do not fit the description"):
        records.decode(NAMES, data, 0, records.size_of(NAMES))
