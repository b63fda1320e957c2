"""Builds networks by hand, and runs them on one mutable image as the format describes."""

import math

import numpy as np

from nnkiln.formats.gnam import file
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    SEGMENT,
    Affine,
    Convolution,
    Copy,
    Diagonal,
    Endpoint,
    Fragment,
    Network,
    Pooling,
    State,
    Tensor,
    Transpose,
    Version,
)

I8, I16, I32 = map(np.dtype, ("i1", "i2", "i4"))
OLD, NEW = Version(1, 1), Version(2, 7)


class Builder:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.image = bytearray()
        self.inputs, self.outputs, self.layers, self.states = [], [], [], []

    def put(self, array):
        self.image += bytes(-len(self.image) % 64)
        tensor = Tensor(len(self.image), array.shape, array.dtype)
        self.image += array.tobytes()
        return tensor

    def random(self, shape, dtype, bits=None):
        half = 2 ** ((bits or dtype.itemsize * 8) - 1)
        return self.put(self.rng.integers(-half, half, shape).astype(dtype))

    def segments(self, count=20, bits=32):
        """With every shift and sign of slope, and jumps between them."""
        table = np.zeros(count, SEGMENT)
        table["x"] = np.sort(self.rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), count))
        table["y"] = self.rng.integers(-(2**15), 2**15, count)
        table["slope"] = self.rng.integers(-(2**15), 2**15, count) >> self.rng.integers(
            0, 15, count
        )
        return self.put(table)

    def input(self, width, vectors=1, interleaved=True, rotation=(), scale=8000.0):
        place = self.put(np.zeros((vectors, width), I16))
        self.inputs.append(Endpoint(f"x{len(self.inputs)}", scale, place, interleaved, rotation))
        return view(place, (width, vectors)) if interleaved else place

    def output(self, place, interleaved=True, rotation=()):
        shape = place.shape[::-1] if interleaved and len(place.shape) == 2 else place.shape
        name = f"y{len(self.outputs)}"
        self.outputs.append(Endpoint(name, 3.0, view(place, shape), interleaved, rotation))

    def exact_output(self, place):
        """As int16 halves, which a float32 holds without rounding."""
        self.output(Tensor(place.offset, (1, (place.end - place.offset) // 2), I16), False)

    def add(self, kind, x, shape, weights, biases, activation, *rest, at=None):
        dtype = I16 if activation else I32
        y = self.put(np.zeros(shape, dtype)) if at is None else Tensor(at, shape, dtype)
        self.layers.append(kind(x, y, weights, biases, activation, *rest))
        return y

    def constants(self, shape, bits):
        if bits != 8:
            return self.random(shape, I16, bits), self.random(shape[:1], I32, 2 * bits)
        biases = np.zeros(shape[0], COMPOUND_BIAS)
        biases["bias"] = self.rng.integers(-(2**30), 2**30, shape[0])
        biases["multiplier"] = self.rng.integers(0, 256, shape[0])
        return self.random(shape, I8), self.put(biases)

    def affine(self, x, rows, bits=12, activation=None, at=None):
        constants = self.constants((rows, x.shape[0]), bits)
        return self.add(Affine, x, (rows, x.shape[1]), *constants, activation, at=at)

    def diagonal(self, x, bits=12, activation=None, at=None):
        return self.add(Diagonal, x, x.shape, *self.constants(x.shape[:1], bits), activation, at=at)

    def convolution(self, x, length, stride, bits=12, pooling=None, activation=None, filters=4):
        count = len(range(0, x.size - length + 1, stride))
        shape = (1, math.ceil(count / pooling.stride) if pooling else count, filters)
        constants = self.constants((filters, length), bits)
        return self.add(Convolution, x, shape, *constants, activation, stride, pooling)

    def network(self):
        parts = (self.inputs, self.outputs, self.layers, self.states)
        return Network(*map(tuple, parts), bytes(self.image) + bytes(-len(self.image) % 4096))

    def save(self, path, version=NEW):
        path.write_bytes(file.write(self.network(), version))
        return path


def view(tensor, shape, dtype=None, skip=0):
    return Tensor(tensor.offset + skip, shape, dtype or tensor.dtype)


def speech(seed=0):
    """Small, with all that both versions hold: rotation, pooling, int8 weights and a state."""
    b = Builder(seed)
    x = b.input(96, interleaved=False, rotation=(Fragment(8, 12),))
    pooled = b.convolution(x, 48, 8, pooling=Pooling("max", 2, 2), activation=b.segments(6, 28))
    sums = b.affine(view(pooled, (16, 1)), 8, bits=8)
    h = b.put(np.zeros((8, 1), I16))
    b.states.append(State("h", h.offset, 16, 2048.0))
    b.add(Diagonal, h, (8, 1), b.random((8,), I16), view(sums, (8,)), b.segments(), at=h.offset)
    b.output(b.affine(h, 5))
    return b


def frames(network, count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {e.name: (2 * rng.standard_normal(e.tensor.shape)).astype("f4") for e in network.inputs}
        for _ in range(count)
    ]


class Machine:
    def __init__(self, network):
        self.network, self.image = network, bytearray(network.image)

    def at(self, tensor):
        return np.ndarray(tensor.shape, tensor.dtype, self.image, tensor.offset)

    def run(self, inputs):
        for e, x in zip(self.network.inputs, inputs.values(), strict=True):
            v = x * np.float32(e.scale)
            v = np.trunc(np.clip(v + np.where(v > 0, 0.5, -0.5).astype("f4"), -32768, 32767))
            v = rotate(v.reshape(e.vectors, -1), e.rotation)
            self.at(e.tensor).flat = (v.T if e.interleaved else v).ravel()
        for layer in self.network.layers:
            self.execute(layer)
        outputs = []
        for e in self.network.outputs:
            v = rotate(self.at(e.tensor).reshape(e.vectors, -1), e.rotation)
            v = v.reshape(-1, e.vectors).T if e.interleaved else v
            outputs.append(v.reshape(e.tensor.shape).astype("f4") / np.float32(e.scale))
        return outputs

    def execute(self, layer):
        x, y = self.at(layer.input).astype("i8"), self.at(layer.output)
        if isinstance(layer, Copy):
            y[: layer.rows, : layer.columns] = x[: layer.rows, : layer.columns]
        elif isinstance(layer, Transpose):
            y[...] = x.T
        else:
            sums = self.sums(layer, x).clip(-(2**31), 2**31 - 1)
            y[...] = activate(sums, self.at(layer.activation)) if layer.activation else sums

    def real_constants(self, layer):
        w, b = self.at(layer.weights).astype("i8"), self.at(layer.biases)
        if b.dtype == COMPOUND_BIAS:
            w, b = (w.T * b["multiplier"]).T, b["bias"]
        return w, b.astype("i8")

    def sums(self, layer, x):
        w, b = self.real_constants(layer)
        if isinstance(layer, Diagonal):
            return b[:, None] + w[:, None] * x
        if isinstance(layer, Affine):
            vectors, y = x.shape[1], b[:, None]
            step = {3: 12096, 5: 12000, 6: 12096, 7: 12096}.get(vectors, 12288) // vectors
            for n in range(0, len(x), step):
                y = (y + w[:, n : n + step] @ x[n : n + step]).clip(-(2**31), 2**31 - 1)
            return y
        starts = range(0, x.size - w.shape[1] + 1, layer.stride)
        c = np.array([b + w @ x[0, n : n + w.shape[1]] for n in starts])
        if layer.pooling:
            function, window, step = layer.pooling
            c = np.array([getattr(c[n : n + window], function)(0) for n in range(0, len(c), step)])
        return c[None]


def rotate(vectors, fragments):
    vectors, start = vectors.copy(), 0
    for rows, columns, transposed in fragments:
        for part in vectors[:, start : start + rows * columns] if transposed else ():
            part[:] = part.reshape(rows, columns).T.ravel()
        start += rows * columns
    return vectors


def activate(sums, table):
    def one(x):
        if x <= int(table[0]["x"]) & ~3:
            return table[0]["y"]
        base, y, slope = [s for s in table.tolist() if s[0] & ~3 <= x][-1]
        return min(max(y + ((x - (base & ~3)) * slope >> 8 * ((base & 3) + 1)), -32768), 32767)

    return np.reshape([one(x) for x in sums.ravel().tolist()], sums.shape)
