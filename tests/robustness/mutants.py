"""For each format, a damaged copy of one of the tests' sample files, with the files beside it."""

import struct
import zlib
from functools import cache
from pathlib import Path

from formats.test_gnam import version_1, version_2
from frontends.caffe import cases as caffe_cases
from frontends.caffe import nets as caffe_nets
from frontends.caffe import samples as caffe_samples
from frontends.onnx.cases import FAMILIES, nodes_of
from frontends.onnx.models import parsed, side_by_side
from frontends.onnx.samples import SAMPLES
from frontends.tflite.nets import Net
from frontends.tflite.test_damage import one_operator
from frontends.tflite.test_operators import CASES, LITERT
from robustness.mutations import odd_flatbuffer, odd_message, reworded, scratched

from nnkiln.formats.gnam import file as gnam_file

GOLDEN = Path(__file__).with_name("golden")

_onnx_nodes = cache(nodes_of)


def onnx(rng):
    if rng.random() < 0.5:
        model, within = parsed(rng.choice(list(SAMPLES.values()))), None
    else:
        opset, nodes = _onnx_nodes(rng.choice(list(FAMILIES)))
        model, within = side_by_side([rng.choice(nodes)], opset)[0], 200
    if rng.random() < 0.3:
        return {"net.onnx": scratched(model.SerializeToString(), rng, within)}
    return {"net.onnx": odd_message(model, rng)}


@cache
def _tflite_sample(name, number):
    return one_operator(Net.of(CASES[name][0], f"{name}-{number}"))


def tflite(rng, samples_of_a_case=8):
    name = rng.choice([name for name, (_, runtime) in CASES.items() if runtime == LITERT])
    data = _tflite_sample(name, rng.randrange(samples_of_a_case))
    return {"net.tflite": (scratched if rng.random() < 0.3 else odd_flatbuffer)(data, rng)}


@cache
def _caffe_samples():
    layers = [case.parts("y")[:2] for group in caffe_cases.GROUPS.values() for case in group]
    nets = [(text, caffe_samples.WEIGHTS) for text in (caffe_samples.NET, caffe_samples.OLD_NET)]
    return layers + nets * 5


def caffe(rng):
    text, weights = rng.choice(_caffe_samples())
    message, way = caffe_nets.message(text, weights), rng.random()
    data = message.SerializeToString()
    if way < 0.5:
        return {"net.caffemodel": scratched(data, rng) if way < 0.25 else odd_message(message, rng)}
    prototxt = (scratched if way < 0.65 else reworded)(text.encode(), rng)
    return {"net.caffemodel": data, "net.prototxt": prototxt}


def gnam(rng):
    written = [path.read_bytes() for path in sorted(GOLDEN.glob("*.gna"))]
    data = rng.choice([*written, version_1(rng.randrange(2)), version_2(rng.randrange(1, 10))])
    described = len(data) - gnam_file.read_header(data).image_bytes
    return {"net.gna": scratched(data, rng, within=described if rng.random() < 0.95 else None)}


def parameters(data, rng):
    """Most get checksums that fit, or the reader would look no further."""
    (start,) = struct.unpack_from("<Q", data, 32)
    changed = bytearray(scratched(data, rng, within=rng.choice((48, 160, None))))
    if len(changed) >= start and rng.random() < 0.8:
        struct.pack_into("<I", changed, 16, zlib.crc32(changed[start:]))
        struct.pack_into("<I", changed, 12, zlib.crc32(changed[16:start]))
    return bytes(changed)


def state(data, rng):
    changed = bytearray(scratched(data, rng))
    if len(changed) >= 20 and rng.random() < 0.5:
        struct.pack_into("<I", changed, 16, zlib.crc32(changed[20:]))
    return bytes(changed)
