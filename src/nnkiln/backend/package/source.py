"""The C source: a program's kernels, and the public functions around them."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np

from nnkiln.backend.package import parameters, processor
from nnkiln.backend.package.conversions import conversions
from nnkiln.backend.package.status import MEANINGS
from nnkiln.backend.package.unit import Unit, call, indented
from nnkiln.formats import saved_state
from nnkiln.formats.nnmp import params
from nnkiln.ir.ops import Fault
from nnkiln.ir.sizes import lower

_BYTES_A_LINE = 32
_BYTES_AT_ONCE = 1 << 20


def source(unit: Unit, header: str) -> Iterator[bytes]:
    """In pieces, since embedded weights may be large. `header` is the name of that file."""
    yield _functions(unit, header).encode()
    if unit.embed:
        yield from _embedded_weights(unit)


def _functions(unit: Unit, header: str) -> str:
    loading = unit.fill(
        "embedded.c" if unit.embed else "from_file.c",
        weights_bytes=unit.layout.preamble.weights_bytes,
        version=params.VERSION,
    )
    cases = (f'case {unit.macro(s.name)}: return "{MEANINGS[s]}";' for s in unit.statuses)
    places = list(_state_places(unit))
    return unit.fill(
        "net.c",
        banner=unit.banner,
        header=header,
        faults="\n".join(f"#define NK_{fault.name} {unit.macro(fault.name)}" for fault in Fault),
        parallel_for=unit.if_threaded("parallel_for.c"),
        threads=unit.if_threaded("threads.c"),
        kernels=unit.program.code.strip(),
        loading=loading.strip(),
        largest_bytes=_largest_bytes(unit),
        ieee_math=unit.fill("ieee_math.c").strip(),
        checksum=unit.fill("checksum.c").strip(),
        processor_query=processor.query(unit),
        processor_check=processor.check(unit),
        run=unit.run_signature,
        run_body="\n".join(_run_body(unit)),
        reset=indented(_reset(unit)),
        saved_header=saved_state.HEADER.size,
        saved_version=saved_state.VERSION,
        save=indented(f"memcpy({saved}, {live}, {size});" for saved, live, size in places),
        restore=indented(f"memcpy({live}, {saved}, {size});" for saved, live, size in places),
        status_texts=indented(cases),
        conversions="\n".join(f"\n{start}\n{{\n{body}\n}}" for start, body in conversions(unit)),
    )


def _largest_bytes(unit: Unit) -> int:
    """Of the weights, the arena and the tensors. Offsets into all of them are `ptrdiff_t`."""
    about = unit.layout.description
    tensors = (endpoint.bytes for endpoint in (*about.inputs, *about.outputs))
    return max(unit.layout.preamble.weights_bytes, about.arena_bytes, *tensors)


def _run_body(unit: Unit) -> Iterator[str]:
    model, names = unit.program.model, [argument.name for argument in unit.program.arguments]
    remaining = iter(names)
    bad_argument, bad_size = unit.macro("BAD_ARGUMENT"), unit.macro("BAD_SIZE")
    for port, name in zip((*model.inputs, *model.outputs), remaining, strict=False):
        if lower(port.type.size):
            yield f"    if (!{name}) return {bad_argument};"
    for symbol, name in zip(model.given_sizes, remaining, strict=False):
        low, high = symbol.bounds
        yield f"    if ({f'{name} < {low} || ' if low else ''}{name} > {high}) return {bad_size};"
    for name in remaining:
        yield f"    if (!{name}) return {bad_argument};"
    start = f"    return ({unit.name}_status)run_steps"
    threads = ("m",) if unit.program.options.threads > 1 else ()
    variant = ("m->variant",) if unit.program.variants else ()
    yield f"{call(start, (*variant, 'm->weights', 'm->arena', *threads, *names))};"


def _reset(unit: Unit) -> Iterator[str]:
    for region in unit.program.states:
        live = f"m->arena + {region.offset}"
        if region.size and region.initial:
            yield f"memcpy({live}, m->weights + {region.initial.offset}, {region.size});"
        elif region.size:
            yield f"memset({live}, 0, {region.size});"


def _state_places(unit: Unit) -> Iterator[tuple[str, str, int]]:
    """For each state, its place in a saved state, its place in the arena, and its size."""
    offset = saved_state.HEADER.size
    for region in unit.program.states:
        yield f"bytes + {offset}", f"m->arena + {region.offset}", region.size
        offset += region.size


def _embedded_weights(unit: Unit) -> Iterator[bytes]:
    def around_literal(crc: int) -> list[bytes]:
        identity = unit.program.model.identity
        words = {"checksum": crc, "identity_low": identity, "identity_high": identity >> 32}
        holes = {name: f"{word % 2**32:#010x}u" for name, word in words.items()}
        return unit.fill("weights.c", literal="\0", **holes).encode().split(b"\0")

    crc = 0
    yield around_literal(crc)[0]
    for piece in parameters.weights(unit.program, unit.layout):
        crc = zlib.crc32(piece, crc)
        for start in range(0, len(piece), _BYTES_AT_ONCE):
            yield _string_lines(piece[start : start + _BYTES_AT_ONCE])
    yield around_literal(crc)[1]


def _spelled(byte: int) -> bytes:
    """Three octal digits end an escape whatever follows, and `?` could start a trigraph."""
    is_plain = 32 <= byte < 127 and byte not in b'"\\?'
    return bytes([byte]) if is_plain else b"\\%03o" % byte


_SPELLINGS = np.array([_spelled(byte) for byte in range(256)], "S4")


def _string_lines(data: memoryview) -> bytes:
    """Spelled in cells of four characters, whose padding is then dropped."""
    cells = np.zeros(len(data) + -len(data) % _BYTES_A_LINE, "S4")
    cells[: len(data)] = _SPELLINGS[np.frombuffer(data, np.uint8)]
    lines = np.empty((len(cells) // _BYTES_A_LINE, _BYTES_A_LINE + 2), "S4")
    lines[:, 0], lines[:, 1:-1], lines[:, -1] = b'"', cells.reshape(len(lines), -1), b'"\n'
    return lines.tobytes().translate(None, b"\0")
