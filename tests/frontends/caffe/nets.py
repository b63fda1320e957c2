"""Writes small Caffe nets, and runs them in nnkiln and in OpenCV."""

import zlib
from dataclasses import dataclass

import cv2
import numpy as np
from google.protobuf import text_format

import nnkiln
from nnkiln.frontends.caffe.registry import RULES
from nnkiln.frontends.caffe.schema import new_message

IMAGE = (2, 6, 7, 8)


def random(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def layer(name, type, bottoms, tops, extra=""):
    ends = [f'bottom: "{x}"' for x in bottoms.split()] + [f'top: "{x}"' for x in tops.split()]
    return f'layer {{ name: "{name}" type: "{type}" {" ".join(ends)} {extra} }}\n'


def input_layer(name, shape):
    dims = " ".join(f"dim: {size}" for size in shape)
    return layer(name, "Input", "", name, f"input_param {{ shape {{ {dims} }} }}")


def message(text, weights=None):
    """The net of a prototxt, with `weights[name]` as the blobs of each layer."""
    net = text_format.Parse(text, new_message("Net"), allow_unknown_field=True)
    for entry in (*net.layer, *net.layers):
        for array in (weights or {}).get(entry.name.decode(errors="replace"), ()):
            blob = entry.blobs.add(data=array.ravel().tolist())
            blob.shape.dim.extend(array.shape)
            blob.shape.SetInParent()
    return net


def save(folder, text, weights=None, prototxt=True):
    path = folder / "net.caffemodel"
    path.write_bytes(message(text, weights).SerializeToString())
    if prototxt:
        path.with_suffix(".prototxt").write_text(text)
    return path


def opencv(path, inputs, outputs):
    net = cv2.dnn.readNetFromCaffe(str(path.with_suffix(".prototxt")), str(path))
    net.enableFusion(False)
    net.enableWinograd(False)
    for name, array in inputs.items():
        net.setInput(array, name)
    return dict(zip(outputs, net.forward(outputs), strict=True))


def assert_same(got, wanted):
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        assert (name, got[name].shape, got[name].dtype) == (name, array.shape, np.float32)
        np.testing.assert_allclose(got[name], array, rtol=1e-4, atol=2e-5, err_msg=name)


@dataclass
class Case:
    """One layer. Bottoms and blobs are arrays, or shapes to be filled at random.

    The expected tops are OpenCV's, unless `oracle(*bottoms, *blobs)` gives them.
    """

    type: str
    fields: str = ""
    bottoms: tuple = (IMAGE,)
    blobs: tuple = ()
    tops: int = 1
    oracle: object = None

    def __str__(self):
        return f"{self.type}({self.fields})"

    def arrays(self):
        seed = zlib.crc32(str(self).encode())
        return [
            item.astype(np.float32) if isinstance(item, np.ndarray) else random(item, seed + at)
            for at, item in enumerate((*self.bottoms, *self.blobs))
        ]

    def parts(self, name):
        """The prototxt, the weights, the inputs and the outputs' names."""
        arrays, count = self.arrays(), len(self.bottoms)
        inputs = {f"{name}_x{at}": array for at, array in enumerate(arrays[:count])}
        tops = [name] if self.tops == 1 else [f"{name}_y{at}" for at in range(self.tops)]
        section = f"{RULES[self.type].section} {{ {self.fields} }}" if self.fields else ""
        text = "".join(input_layer(x, array.shape) for x, array in inputs.items())
        text += layer(name, self.type, " ".join(inputs), " ".join(tops), section)
        return text, {name: arrays[count:]}, inputs, tops

    def expected(self, folder, name):
        text, weights, inputs, tops = self.parts(name)
        if self.oracle:
            results = self.oracle(*(array.astype(np.float64) for array in self.arrays()))
            return dict(zip(tops, results if self.tops > 1 else [results], strict=True))
        # OpenCV names a top after its layer, so each gets a layer of its own that does nothing.
        text += "".join(layer(f"{top}_out", "Power", top, f"{top}_out") for top in tops)
        found = opencv(save(folder, text, weights), inputs, [f"{top}_out" for top in tops])
        return dict(zip(tops, found.values(), strict=True))


def check_interpreted(case, folder):
    """With the prototxt and, where the fields have numbers that forks agree on, without."""
    text, weights, inputs, _ = case.parts("y")
    wanted = case.expected(folder, "y")
    path = save(folder, text, weights)
    assert_same(nnkiln.interpret(path).run(inputs), wanted)
    if "prototxt" not in RULES[case.type].note:
        path.with_suffix(".prototxt").unlink()
        assert_same(nnkiln.interpret(path).run(inputs), wanted)


def check_compiled(cases, folder):
    """All the cases side by side in one net, since each build takes a while."""
    whole, weights, inputs, wanted = "", {}, {}, {}
    for number, case in enumerate(cases):
        name = f"{case.type}{number}"
        text, own_weights, own_inputs, _ = case.parts(name)
        whole, weights, inputs = whole + text, weights | own_weights, inputs | own_inputs
        wanted |= case.expected(folder, name)
    assert_same(nnkiln.compile(save(folder, whole, weights)).run(inputs), wanted)
