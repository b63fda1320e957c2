"""The layout of versions 1.0 and 1.1: one input, one output, and no names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from struct import Struct

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.binary import (
    DAMAGED,
    PREAMBLE_BYTES,
    U32,
    U64,
    Cursor,
    Preamble,
    sample_type,
)
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    SEGMENT,
    Affine,
    Convolution,
    Diagonal,
    Endpoint,
    Fragment,
    Header,
    Layer,
    Network,
    Pooling,
    State,
    Tensor,
    Version,
    Weighted,
)
from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import I8, I16, I32
from nnkiln.support.errors import NnkilnError, located, require

READ = (Version(1, 0), Version(1, 1))
WRITTEN = Version(1, 1)
MIN_COEFFICIENTS = 48
MAX_LAYERS = 1023

_ENDPOINT = Struct("<fQII")
_COMMON = Struct("<8I")
_AFFINE = Struct("<2I2Q")
_CONVOLUTION = Struct("<8I2Q3I")
_BUFFERS = Struct("<3Q")
_STATE = Struct("<QI")

_KINDS: dict[type[Layer], int] = {Affine: 0, Diagonal: 1, Convolution: 3}
_POOLS = {"max": 1, "sum": 2}
_WEIGHTS = {(2, 4): (I16, I32), (1, 8): (I8, COMPOUND_BIAS)}
"""The element types of weights and biases, keyed by their sizes in bytes."""
_HINT = "write version 2.7 instead, with --gnam-version 2.7"


# Reading


def read_header(cursor: Cursor, preamble: Preamble) -> Header:
    """Read the header. Its endpoints' layouts are provisional until `oriented` sees the layers."""
    rotation = (preamble.rotation,) if all(preamble.rotation) else ()
    source = _read_endpoint(cursor, preamble, "input", rotation)
    result = _read_endpoint(cursor, preamble, "output", ())
    cursor.leave_header(preamble.header_bytes)
    counts = (preamble.image_bytes, preamble.layer_count)
    return Header(preamble.version, *counts, (source,), (result,))


def _read_endpoint(
    cursor: Cursor, preamble: Preamble, side: str, rotation: tuple[Fragment, ...]
) -> Endpoint:
    scale, offset, size, count = cursor.unpack(_ENDPOINT, "the header")
    with located(f"the {side}"):
        tensor = Tensor(offset, preamble.grouped(count), sample_type(size))
    return Endpoint(f"{side}0", scale, tensor, True, rotation)


def oriented(network: Network) -> Network:
    """Infer the endpoints' layouts, which are not stored: interleaved except at a convolution."""
    (source,), (result,) = network.inputs, network.outputs
    first, last = (isinstance(network.layers[end], Convolution) for end in (0, -1))
    rotation = source.rotation if first else ()
    return dataclasses.replace(
        network,
        inputs=(dataclasses.replace(source, interleaved=not first, rotation=rotation),),
        outputs=(dataclasses.replace(result, interleaved=not last),),
    )


def read_layer(cursor: Cursor) -> Layer:
    common = cursor.unpack(_COMMON, "the layer")
    columns, rows, out_columns, out_rows, in_bytes, out_bytes, _, kind = common
    require(
        kind in _KINDS.values(),
        f"its kind is {kind}, but this version has only affine, diagonal and convolution layers",
        DAMAGED,
    )
    if kind == _KINDS[Convolution]:
        fields = cursor.unpack(_CONVOLUTION, "the layer")
        length, weight_bytes, bias_bytes, filters, maps, _, map_columns, _, *rest = fields
        weights_at, biases_at, window, pool_stride, pool = rest
    else:
        weight_bytes, bias_bytes, weights_at, biases_at = cursor.unpack(_AFFINE, "the layer")
    segments = cursor.number("the layer")
    activation = Tensor(cursor.number("the layer", U64), (segments,), SEGMENT) if segments else None
    input_at, _, output_at = cursor.unpack(_BUFFERS, "the layer")

    about = f"its weights have {weight_bytes} bytes each and its biases {bias_bytes}"
    require((weight_bytes, bias_bytes) in _WEIGHTS, f"{about}, which do not go together", DAMAGED)
    weight_type, bias_type = _WEIGHTS[weight_bytes, bias_bytes]

    def operands(
        output: tuple[int, ...], weights: tuple[int, ...]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        return (
            Tensor(input_at, (rows, columns), sample_type(in_bytes)),
            Tensor(output_at, output, sample_type(out_bytes)),
            Tensor(weights_at, weights, weight_type),
            Tensor(biases_at, weights[:1], bias_type),
            activation,
        )

    if kind == _KINDS[Affine]:
        return Affine(*operands((out_rows, out_columns), (out_rows, rows)))
    if kind == _KINDS[Diagonal]:
        return Diagonal(*operands((out_rows, out_columns), (rows,)))
    fits = filters and out_columns % filters == 0
    require(fits, f"{filters} filters cannot give {out_columns} outputs", DAMAGED)
    functions = {code: function for function, code in _POOLS.items()}
    require(pool in (0, *functions), f"its type of pooling is {pool}, which is unknown", DAMAGED)
    return Convolution(
        *operands((out_rows, out_columns // filters, filters), (filters, length)),
        stride=maps * map_columns,
        pooling=Pooling(functions[pool], window, pool_stride) if pool else None,
    )


def read_states(cursor: Cursor, version: Version) -> Iterator[State]:
    for number in range(cursor.number("the states") if version.minor else 0):
        yield State(f"state{number}", *cursor.unpack(_STATE, "the states"))


# Writing


def write(network: Network) -> Iterator[bytes]:
    """Yield the file in pieces. The image gains a scratch buffer for pre-activation sums."""
    layers = list(_supported_layers(network))
    _check_endpoints(network)
    scratch_at = round_up(len(network.image), records.ALIGNMENT)
    end = scratch_at + max(map(_scratch_bytes, layers))
    image = network.image.ljust(round_up(end, records.PAGE), b"\0")

    (source,), (result,) = network.inputs, network.outputs
    size = PREAMBLE_BYTES + 2 * _ENDPOINT.size
    yield Preamble(size, WRITTEN, len(image), len(layers), source.vectors, *source.rotation).pack()
    for endpoint in (source, result):
        tensor = endpoint.tensor
        yield _ENDPOINT.pack(endpoint.scale, tensor.offset, tensor.dtype.itemsize, tensor.size)
    for layer in layers:
        yield from _write_layer(layer, scratch_at)
    yield U32.pack(len(network.states))
    yield from (_STATE.pack(state.offset, state.size) for state in network.states)
    yield image


def _supported_layers(network: Network) -> Iterator[Weighted]:
    count = len(network.layers)
    require(count <= MAX_LAYERS, f"version 1.1 holds {MAX_LAYERS} layers, not {count}", _HINT)
    for number, layer in enumerate(network.layers):
        problem = f"version 1.1 cannot hold {layer.label(number)}"
        if not isinstance(layer, Weighted):
            raise NnkilnError(problem, _HINT)
        if isinstance(layer, Convolution):
            length = layer.weights.shape[1]
            require(
                length >= MIN_COEFFICIENTS and length % layer.stride == 0,
                f"{problem}: its filters have {length} coefficients, but need at least "
                f"{MIN_COEFFICIENTS}, and a multiple of the stride, {layer.stride}",
                _HINT,
            )
        yield layer


def _check_endpoints(network: Network) -> None:
    require(
        len(network.inputs) == len(network.outputs) == 1,
        "version 1.1 holds one input and one output, "
        f"not {len(network.inputs)} and {len(network.outputs)}",
        _HINT,
    )
    implied = oriented(network)
    for side, (own,), (stored,) in (
        ("input", network.inputs, implied.inputs),
        ("output", network.outputs, implied.outputs),
    ):
        whole = own.tensor.size // own.vectors
        is_one_matrix = all(f.transposed and f.rows * f.columns == whole for f in own.rotation)
        is_rotatable = side == "input" and stored.rotation and is_one_matrix
        problem = f"version 1.1 cannot hold {side} '{own.name}'"
        require(
            (not own.rotation or is_rotatable) and not own.reordering,
            f"{problem}: it can only rotate a whole input, in front of a convolution",
            _HINT,
        )
        require(
            own.vectors == network.inputs[0].vectors
            and (own.vectors == 1 or own.interleaved == stored.interleaved),
            f"{problem}: its vectors are not grouped as its layers imply",
            _HINT,
        )


def _scratch_bytes(layer: Weighted) -> int:
    pooling = layer.pooling if isinstance(layer, Convolution) else None
    sums = layer.output.size * (pooling.stride if pooling else 1)
    return sums * I32.itemsize if layer.activation or pooling else 0


def _write_layer(layer: Weighted, scratch_at: int) -> Iterator[bytes]:
    x, y, weights, biases = layer.input, layer.output, layer.weights, layer.biases
    rows, columns = x.shape
    element_bytes = (x.dtype.itemsize, y.dtype.itemsize, I32.itemsize)
    kind = _KINDS[type(layer)]
    yield _COMMON.pack(columns, rows, y.size // y.shape[0], y.shape[0], *element_bytes, kind)
    sizes = (weights.dtype.itemsize, biases.dtype.itemsize)
    offsets = (weights.offset, biases.offset)
    if isinstance(layer, Convolution):
        (filters, length), stride, pooling = weights.shape, layer.stride, layer.pooling
        geometry = (1, columns // stride, stride, length // stride)
        pool = (pooling.window, pooling.stride, _POOLS[pooling.function]) if pooling else (0, 0, 0)
        yield _CONVOLUTION.pack(length, *sizes, filters, *geometry, *offsets, *pool)
    else:
        yield _AFFINE.pack(*sizes, *offsets)
    segments = layer.activation
    yield U32.pack(segments.size) + U64.pack(segments.offset) if segments else U32.pack(0)
    yield _BUFFERS.pack(x.offset, scratch_at if _scratch_bytes(layer) else y.offset, y.offset)
