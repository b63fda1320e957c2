"""Reads a `.caffemodel` or a `.prototxt` into plain records, old `layers` and new `layer` alike."""

from __future__ import annotations

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from nnkiln.frontends.caffe.schema import FIELDS, OLD_TYPES, PARTLY_READ, new_message
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, require

Record: TypeAlias = dict[str, Any]
"""The fields of a message that are set. An enum is its value's name, and a shape is a tuple."""

Blobs: TypeAlias = Sequence[Any]
"""A layer's weights, as protobuf messages."""

_Owner: TypeAlias = int | None
"""The number of a layer, or None for the net itself."""

_LAYER_LISTS = ("layer", "layers")
_START = re.compile(
    rb"(\x0a[\x00-\x7f][^\x00-\x1f]*?)?"  # the net's name, then an input or a layer's first field
    rb"(\x1a[\x01-\x7f][ -~]|(\xa2\x06|\x12)[\x80-\xff]{0,4}[\x00-\x7f][\x0a\x12\x1a\x22])"
)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    type: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    fields: Record
    line: int | None
    """The line on which the layer starts, if it comes from a prototxt."""
    unknown: list[str]
    """A description of each field that is not in the schema."""

    def __str__(self) -> str:
        return f"layer '{self.name}' ({self.type}{f', line {self.line}' if self.line else ''})"


@dataclass(frozen=True)
class Net:
    fields: Record
    layers: list[Layer]


class Saved(NamedTuple):
    """The weights that a caffemodel has under one layer's name."""

    name: str
    blobs: Blobs


def is_caffemodel(data: files.Contents) -> bool:
    """Whether `data` parses as a net with layers, or is damaged but starts like one."""
    try:
        layers = _layers_of(_decoded("Weights", data))
    except NnkilnError:
        return bool(_START.match(data))
    return any(layer.HasField("type") or _named(layer).blobs for layer in layers)


def read_weights(data: files.Contents) -> list[Saved]:
    """The layers that have any blobs, in the order of the file."""
    layers = map(_named, _layers_of(_decoded("Weights", data)))
    return [Saved(_text(layer.name), layer.blobs) for layer in layers if layer.blobs]


def read_caffemodel(data: files.Contents) -> Net:
    net = _decoded("Net", data)
    unknown = {at: list(_unknown_numbers(layer, "")) for at, layer in enumerate(_layers_of(net))}
    return _as_net(net, {}, unknown)


def read_prototxt(data: bytes) -> Net:
    # A byte that is not text becomes an escape such as \xe4, which in a string is that byte again.
    lines = list(io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "backslashreplace"))
    try:
        net = text_format.ParseLines(lines, new_message("Net"), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise NnkilnError(_syntax_error(error, len(lines))) from error
    except (RecursionError, ValueError) as error:
        raise NnkilnError(f"it is not the text of a network: {error}") from error
    starts, unknown = _survey(lines)
    require(not unknown[None], *describe_unknown(unknown[None]))
    return _as_net(net, starts, unknown)


def describe_unknown(unknown: list[str]) -> tuple[str, ...]:
    """The message and the hints for fields of a prototxt that are not in the schema."""
    return (
        f"nnkiln does not know {' or '.join(unknown)}",
        "it is a misspelling, or comes from a fork of Caffe and may change the result",
        "if it has no bearing on inference, use a prototxt that leaves it out",
    )


def _decoded(kind: str, data: files.Contents) -> Any:
    message = new_message(kind)
    try:
        message.ParseFromString(memoryview(data))
    except DecodeError as error:
        raise NnkilnError(
            "the Caffe model is cut short or damaged", "copy or download it again"
        ) from error
    return message


def _layers_of(net: Any) -> list[Any]:
    return [*net.layer, *net.layers]


def _named(layer: Any) -> Any:
    """The message with a layer's name and blobs, which the oldest files nest in another."""
    return layer.layer if hasattr(layer, "layer") and layer.HasField("layer") else layer


def _as_net(net: Any, lines: dict[int, int], unknown: Mapping[Any, list[str]]) -> Net:
    require(net.layer or net.layers, "it defines no layers")
    require(not (net.layer and net.layers), "it mixes 'layer' with the old 'layers'")
    layers = []
    for at, message in enumerate(_layers_of(net)):
        fields = _record(message)
        require(
            "layer" not in fields,
            "its layers are in Caffe's format from before 2014",
            "use a prototxt that Caffe's upgrade_net_proto_text has converted",
        )
        name, type = fields.pop("name", ""), fields.pop("type", "")
        if net.layers:
            type, fields["param"] = OLD_TYPES[type or "NONE"], _old_params(fields)
        bottoms, tops = fields.pop("bottom", ()), fields.pop("top", ())
        layers.append(Layer(name, type, bottoms, tops, fields, lines.get(at), unknown[at]))
    return Net(_record(net), layers)


def _old_params(fields: Record) -> tuple[Record, ...]:
    """The old `layers` have one list of the parameters' names, and one of their share modes."""
    pairs = zip_longest(fields.get("param", ()), fields.get("blob_share_mode", ()))
    return tuple({"name": name, "share_mode": mode} for name, mode in pairs)


def _record(message: Any) -> Record:
    record = {}
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name in ("Layer", "OldLayer"):
            continue
        repeated = FIELDS[message.DESCRIPTOR.name][field.name].repeated
        items = tuple(_plain(field, item) for item in (value if repeated else [value]))
        record[field.name] = items if repeated else items[0]
    return record


def _plain(field: Any, item: Any) -> Any:
    if field.enum_type:
        return field.enum_type.values_by_number[item].name
    if not field.message_type:
        return _text(item) if isinstance(item, bytes) else item
    if field.message_type.name == "Blob":  # too large to copy; `Weights` reads it
        return item
    return tuple(item.dim) if field.message_type.name == "Shape" else _record(item)


def _text(data: bytes) -> str:
    """Decode a name. Bytes that are not UTF-8 become escapes like \\xe4, so names stay distinct."""
    return data.decode(errors="backslashreplace")


def _unknown_numbers(message: Any, where: str) -> Iterator[str]:
    fields = FIELDS[message.DESCRIPTOR.name]
    ignored = {field.number for field in fields.values() if field.kind == "ignored"}
    for number in sorted({field.field_number for field in UnknownFieldSet(message)} - ignored):
        yield f"field number {number}{where}"
    for field, value in message.ListFields():
        kind, repeated = fields[field.name].kind, fields[field.name].repeated
        if field.message_type and not repeated and kind not in PARTLY_READ:
            yield from _unknown_numbers(value, f" of {field.name}")


def _survey(lines: list[str]) -> tuple[dict[int, int], dict[_Owner, list[str]]]:
    """Scan a prototxt for what protobuf does not report: each layer's line, and unknown fields."""
    starts: dict[int, int] = {}
    unknown: dict[_Owner, list[str]] = defaultdict(list)
    for path, line, opens in _field_paths(lines):
        if opens:
            if len(path) == 1 and path[0] in _LAYER_LISTS:
                starts[len(starts)] = line
            continue
        kind = "Net"
        for name in path[:-1]:
            kind = FIELDS[kind][name].kind if name in FIELDS.get(kind, ()) else "ignored"
        if kind in FIELDS and kind not in PARTLY_READ and path[-1] not in FIELDS[kind]:
            owner = len(starts) - 1 if path[0] in _LAYER_LISTS else None
            unknown[owner].append(f"the field '{path[-1]}' on line {line}")
    return starts, unknown


def _field_paths(lines: list[str]) -> Iterator[tuple[list[str], int, bool]]:
    """Yield `(path, line, is_brace)` for each field name and opening brace of well-formed text."""
    tokens = text_format.Tokenizer(lines)
    path = [""]
    while not tokens.AtEnd():
        token, line = tokens.token, tokens.ParseError("").GetLine()
        tokens.NextToken()
        if token in ("{", "<"):
            yield path, line, True
            path.append("")
        elif token in ("}", ">"):
            path.pop()
        elif tokens.token in (":", "{", "<") and token not in (":", "[", "]", ","):
            path[-1] = token
            yield path, line, False


def _syntax_error(error: Any, last_line: int) -> str:
    """The library's message, without its position and its echo of the line."""
    cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)
    return f"line {error.GetLine() or last_line}: {' '.join(cause.split())[:200]}"
