"""The layout of versions 2.1 to 2.9, whose layers are lists of operands and parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from struct import Struct
from typing import TypeAlias

from nnkiln.formats.gnam.binary import (
    DAMAGED,
    FLOAT,
    PREAMBLE_BYTES,
    U32,
    U64,
    Cursor,
    Preamble,
    pack_string,
    sample_type,
)
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    SEGMENT,
    Affine,
    Convolution,
    Copy,
    Diagonal,
    Endpoint,
    Fragment,
    Header,
    Layer,
    Network,
    Pooling,
    Reordering,
    State,
    Tensor,
    Transpose,
    Version,
    Weighted,
)
from nnkiln.ir.types import I8, I16, I32
from nnkiln.support.errors import NnkilnError, located, require

READ = tuple(Version(2, minor) for minor in range(1, 10))
WRITTEN = Version(2, 7)
MAX_AXES = 8

_COUNTS = Struct("<II")
_FLAG = Struct("<?")
_OUTPUT_ROTATION = Struct("<II?")
_FRAGMENT = Struct("<?7xQQ")
_SHAPE = Struct(f"<{1 + MAX_AXES}I")
_ENDPOINT = Struct("<f12xIIQ")
_OLD_ENDPOINT_END = Struct("<I4x")
_ENDPOINT_END = Struct(f"<{_SHAPE.size}sBBBxI4x")
_OPERAND = Struct(f"<{_SHAPE.size}si8xI4xQ")
_STATE = Struct("<QI")

_KINDS: dict[int, type[Layer]] = {1: Convolution, 2: Copy, 3: Affine, 4: Diagonal, 7: Transpose}
_RECURRENT = 6
_TYPES = {3: I8, 4: I16, 5: I32, 12: COMPOUND_BIAS, 13: SEGMENT}
_POOLS = {1: "max", 2: "sum"}
_INTERLEAVED, _FLAT = 101, 102
_LAYOUTS = {0: 95, 1: 96, 2: 193, 3: 128, 4: 1, 5: 3}
"""OpenVINO's row-major layout of each rank."""
_FLOAT32 = 10

_Parameter: TypeAlias = int | tuple[int, ...] | None
_Table: TypeAlias = dict[str, tuple[Fragment, ...]]


# Reading


def read_header(cursor: Cursor, preamble: Preamble) -> Header:
    minor = preamble.version.minor
    (rotate_in,) = cursor.unpack(_FLAG, "the header") if minor >= 2 else (False,)
    input_count, output_count = cursor.unpack(_COUNTS, "the header")
    rotate_out = Fragment(*cursor.unpack(_OUTPUT_ROTATION, "the header")) if minor >= 4 else None
    entries = cursor.unpack(_COUNTS, "the header") if minor >= 5 else (0, 0)
    cursor.leave_header(preamble.header_bytes)
    for side, count in (("inputs", input_count), ("outputs", output_count)):
        fits = 0 < count <= len(cursor.data) // _ENDPOINT.size
        require(fits, f"a file of {len(cursor.data):,} bytes cannot have {count:,} {side}", DAMAGED)

    def names(side: str, count: int) -> list[str]:
        what = f"the {side}s' names"
        return [cursor.string(what) if minor >= 3 else f"{side}{n}" for n in range(count)]

    def endpoints(
        side: str, names: Sequence[str], table: _Table, rotation: Fragment | None
    ) -> Iterator[Endpoint]:
        default = (rotation,) if rotation and rotation.transposed else ()
        for name in names:
            with located(f"{side} '{name}'"):
                yield _read_endpoint(cursor, preamble, name, table.get(name) or default)

    input_names = names("input", input_count)
    tables = [dict(_read_table(cursor, count if minor < 9 else 0)) for count in entries]
    rotation = preamble.rotation if rotate_in else None
    inputs = tuple(endpoints("input", input_names, tables[0], rotation))
    outputs = tuple(endpoints("output", names("output", output_count), tables[1], rotate_out))
    return Header(preamble.version, preamble.image_bytes, preamble.layer_count, inputs, outputs)


def _read_table(cursor: Cursor, entries: int) -> Iterator[tuple[str, tuple[Fragment, ...]]]:
    what = "a transposition table"
    for _ in range(entries):
        name = cursor.string(what)
        fields = (cursor.unpack(_FRAGMENT, what) for _ in range(cursor.number(what)))
        yield name, tuple(Fragment(rows, columns, flag) for flag, rows, columns in fields)


def _read_endpoint(
    cursor: Cursor, preamble: Preamble, name: str, rotation: tuple[Fragment, ...]
) -> Endpoint:
    minor, what, reordering = preamble.version.minor, "its description", None
    scale, size, count, offset = cursor.unpack(_ENDPOINT, what)
    if minor < 7:
        (orientation,) = cursor.unpack(_OLD_ENDPOINT_END, what)
        tensor = Tensor(offset, preamble.grouped(count), sample_type(size))
    else:
        shape, _, _, aliases, orientation = cursor.unpack(_ENDPOINT_END, what)
        tensor = Tensor(offset, _read_shape(shape), sample_type(size))
        about = f"its shape is {list(tensor.shape)}, but it has {count} elements"
        require(tensor.size <= count, about, DAMAGED)
        for _ in range(aliases if minor >= 8 else 0):
            cursor.string(what)
        if minor >= 9 and (xml := cursor.string(what)):
            reordering = Reordering(xml, cursor.take(cursor.number(what, U64), what))
    is_known = orientation in (_INTERLEAVED, _FLAT)
    require(is_known, f"its orientation is {orientation}, which is unknown", DAMAGED)
    rotation = rotation if any(fragment.transposed for fragment in rotation) else ()
    return Endpoint(name, scale, tensor, orientation == _INTERLEAVED, rotation, reordering)


def _read_shape(data: bytes) -> tuple[int, ...]:
    rank, *sizes = _SHAPE.unpack(data)
    require(rank <= MAX_AXES, f"it has a shape of rank {rank}", DAMAGED)
    return tuple(sizes[:rank])


def read_layer(cursor: Cursor) -> Layer:
    code = cursor.number("the layer")
    require(code != _RECURRENT, "it is a recurrent layer, which GNAM files cannot hold", DAMAGED)
    require(code in _KINDS, f"its type is {code}, which is unknown", DAMAGED)
    kind = _KINDS[code]
    operands = [_read_operand(cursor) for _ in range(cursor.number("the layer"))]
    parameters = [_read_parameter(cursor) for _ in range(cursor.number("the layer"))]
    for listed in (operands, parameters):
        while listed and listed[-1] is None:
            listed.pop()

    match operands, parameters:
        case [Tensor() as x, Tensor() as y], [(rows, columns)] if kind is Copy:
            return Copy(x, y, rows, columns)
        case [Tensor() as x, Tensor() as y], [] | [tuple()] if kind is Transpose:
            return Transpose(x, y)
        case [Tensor() as x, Tensor() as y, Tensor() as w, Tensor() as b, *rest], _:
            activation = rest[0] if rest else None
            if kind is Convolution and len(rest) <= 1:
                is_2d = len(x.shape) == 4
                require(not is_2d, "it is a 2-D convolution of GNA 3, which is not supported")
                return Convolution(x, y, w, b, activation, *_read_geometry(parameters))
            if issubclass(kind, Weighted):
                is_plain = len(rest) <= 1 and not any(parameters)
                require(is_plain, "it has grouped biases, which are not supported")
                return kind(x, y, w, b, activation)
    name = kind.__name__.lower()
    raise NnkilnError(f"its operands and parameters do not make a layer of kind {name}", DAMAGED)


def _read_operand(cursor: Cursor) -> Tensor | None:
    packed, mode, code, offset = cursor.unpack(_OPERAND, "the layer")
    shape = _read_shape(packed)
    if not (shape or code):
        return None
    require(code in _TYPES, f"it has an operand of type {code}, which is not supported")
    require(mode == 0, f"it has an operand of mode {mode}, which is not supported")
    return Tensor(offset, shape, _TYPES[code])


def _read_parameter(cursor: Cursor) -> _Parameter:
    size = cursor.number("the layer")
    if size == _SHAPE.size:
        return _read_shape(cursor.take(size, "the layer"))
    require(size in (0, U32.size), f"it has a parameter of {size} bytes", DAMAGED)
    return cursor.number("the layer") if size else None


def _read_geometry(parameters: Sequence[_Parameter]) -> tuple[int, Pooling | None]:
    """A convolution's stride and pooling."""
    match parameters:
        case [(stride,)] | [(stride,), None | 0] | [(stride,), None | 0, 0]:
            return stride, None
        case [(stride,), None | 0, int(mode), (window,), (step,)] if mode in (0, *_POOLS):
            return stride, Pooling(_POOLS[mode], window, step) if mode else None
    raise NnkilnError(f"a convolution with the parameters {parameters} is not supported")


def read_states(cursor: Cursor, version: Version) -> Iterator[State]:
    what = "the states"
    for number in range(cursor.number(what)):
        offset, size = cursor.unpack(_STATE, what)
        if version.minor < 6:
            yield State(f"state{number}", offset, size)
        else:
            yield State(cursor.string(what), offset, size, *cursor.unpack(FLOAT, what))


# Writing


def write(network: Network) -> Iterator[bytes]:
    """Yield the file in pieces."""
    sides = (network.inputs, network.outputs)
    rotated = [[endpoint for endpoint in side if endpoint.rotation] for side in sides]
    rest = _FLAG.pack(False) + _COUNTS.pack(*map(len, sides)) + _OUTPUT_ROTATION.pack(0, 0, False)
    rest += _COUNTS.pack(*map(len, rotated))
    counts = (len(network.image), len(network.layers))
    yield Preamble(PREAMBLE_BYTES + len(rest), WRITTEN, *counts).pack() + rest
    yield from (pack_string(endpoint.name) for endpoint in network.inputs)
    for endpoint in (*rotated[0], *rotated[1]):
        yield pack_string(endpoint.name, end=b"") + U32.pack(len(endpoint.rotation))
        yield from (_FRAGMENT.pack(f.transposed, f.rows, f.columns) for f in endpoint.rotation)
    yield from map(_pack_endpoint, network.inputs)
    yield from (pack_string(endpoint.name) for endpoint in network.outputs)
    yield from map(_pack_endpoint, network.outputs)
    for layer in network.layers:
        yield from _write_layer(layer)
    yield U32.pack(len(network.states))
    for state in network.states:
        yield _STATE.pack(state.offset, state.size)
        yield pack_string(state.name) + FLOAT.pack(state.scale)
    yield network.image


def _pack_endpoint(endpoint: Endpoint) -> bytes:
    tensor = endpoint.tensor
    problem = f"version 2.7 cannot hold '{endpoint.name}'"
    require(not endpoint.reordering, f"{problem}, which is reordered by an OpenVINO model")
    require(len(tensor.shape) <= MAX_AXES, f"{problem}, which has more than {MAX_AXES} axes")
    layout = _LAYOUTS.get(len(tensor.shape), 0)
    orientation = _INTERLEAVED if endpoint.interleaved else _FLAT
    start = _ENDPOINT.pack(endpoint.scale, tensor.dtype.itemsize, tensor.size, tensor.offset)
    return start + _ENDPOINT_END.pack(_pack_shape(tensor.shape), layout, _FLOAT32, 0, orientation)


def _pack_shape(shape: Sequence[int]) -> bytes:
    return _SHAPE.pack(len(shape), *shape, *(0,) * (MAX_AXES - len(shape)))


def _write_layer(layer: Layer) -> Iterator[bytes]:
    """Yield a layer's record, padded with absent operands and parameters as Intel's files are."""
    operands: list[Tensor | None] = list(layer.operands.values())
    parameters: list[_Parameter] = []
    if isinstance(layer, Weighted):
        operands += [None] * ((6 if isinstance(layer, Affine) else 5) - len(operands))
    match layer:
        case Affine():
            parameters = [None]
        case Convolution(stride=stride, pooling=Pooling(function, window, step)):
            mode = next(code for code, name in _POOLS.items() if name == function)
            parameters = [(stride,), None, mode, (window,), (step,), None]
        case Convolution(stride=stride):
            parameters = [(stride,), *(None,) * 5]
        case Copy(rows=rows, columns=columns):
            parameters = [(rows, columns)]

    yield U32.pack(next(code for code, kind in _KINDS.items() if kind is type(layer)))
    yield U32.pack(len(operands))
    codes = {dtype: code for code, dtype in _TYPES.items()}
    for x in operands:
        absent = bytes(_OPERAND.size)
        yield _OPERAND.pack(_pack_shape(x.shape), 0, codes[x.dtype], x.offset) if x else absent
    yield U32.pack(len(parameters))
    for parameter in parameters:
        if parameter is None:
            yield U32.pack(0)
        else:
            data = U32.pack(parameter) if isinstance(parameter, int) else _pack_shape(parameter)
            yield U32.pack(len(data)) + data
