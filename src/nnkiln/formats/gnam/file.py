"""Reads and writes whole files. Whatever is read has passed `checks`."""

from __future__ import annotations

from nnkiln.formats.gnam import checks, version1, version2
from nnkiln.formats.gnam.binary import Cursor, Preamble
from nnkiln.formats.gnam.records import Header, Network, Version
from nnkiln.support import limits
from nnkiln.support.errors import located, require

_WRITERS = {version1.WRITTEN: version1.write, version2.WRITTEN: version2.write}


def read_header(data: bytes) -> Header:
    """Read the header alone. `data` may end where the first layer starts."""
    return _read_header(Cursor(data))


def read(data: bytes) -> Network:
    cursor = Cursor(data)
    header = _read_header(cursor)
    is_old = header.version.major == 1
    layout = version1 if is_old else version2
    limits.check_nodes(header.layer_count)
    layers = []
    for number in range(header.layer_count):
        with located(f"layer {number}"):
            layers.append(layout.read_layer(cursor))
    states = tuple(layout.read_states(cursor, header.version))
    image = cursor.take(header.image_bytes, "the image")
    network = Network(header.inputs, header.outputs, tuple(layers), states, image)
    network = version1.oriented(network) if is_old else network
    checks.check_network(network)
    return network


def write(network: Network, version: Version) -> bytes:
    """Encode a network as version 1.1 or 2.7. What that version cannot express is refused."""
    return b"".join(_WRITERS[version](network))


def _read_header(cursor: Cursor) -> Header:
    preamble = Preamble.read(cursor)
    require(
        preamble.version in (*version1.READ, *version2.READ),
        f"GNAM version {preamble.version} is not supported",
        f"nnkiln reads 1.0, 1.1 and {version2.READ[0]} to {version2.READ[-1]}",
    )
    read_rest = version1.read_header if preamble.version.major == 1 else version2.read_header
    header = read_rest(cursor, preamble)
    checks.check_header(header)
    return header
