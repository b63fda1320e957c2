"""An ONNX graph under construction, which knows the shape of each tensor in each run."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

from nnkiln.ir.types import BOOL, F32, I64

RUNS = 3
MAX_ELEMENTS = 12_000
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 32, 33, 50)


class UnfitError(Exception):
    """A layer does not apply to the tensor that it was offered."""


def need(condition):
    if not condition:
        raise UnfitError


def in_run(size, run):
    """A size is a number, or a tuple with one number for each run."""
    return size[run] if isinstance(size, tuple) else size


def each(function, *sizes):
    """The size that is a function of others."""
    values = tuple(function(*(in_run(size, run) for size in sizes)) for run in range(RUNS))
    return values if len(set(values)) > 1 else values[0]


def least(size):
    return min(in_run(size, run) for run in range(RUNS))


def most(size):
    return max(in_run(size, run) for run in range(RUNS))


def count(shape):
    return each(lambda *sizes: math.prod(sizes), *shape)


def is_fixed(*sizes):
    return all(isinstance(size, int) for size in sizes)


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple
    is_rounded: bool = False
    """Whether engines may differ in its last bits, so that nothing may be decided by it."""

    @property
    def rank(self):
        return len(self.shape)

    def described(self, shape=None):
        return helper.make_tensor_value_info(
            self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape
        )


class Sketch:
    """Every name starts with the seed, so that many sketches fit in one model."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.prefix, self.serial = f"g{seed}_", 0
        self.nodes, self.weights, self.inputs, self.outputs = [], [], [], []
        self.pool = []
        """The tensors that a layer may read."""
        self.feeds, self.state, self.dims = {}, {}, {}
        self.depth = 0

    # Chance

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        need(choices)
        return self.random.choice(choices)

    def between(self, low, high):
        need(low <= high)
        return self.random.randint(low, high)

    def axis(self, x):
        return self.between(0, x.rank - 1)

    def shape(self, rank):
        while True:
            shape = tuple(self.pick(*SIZES[: 30 - 3 * rank]) for _ in range(rank))
            if count(shape) <= MAX_ELEMENTS // 4:
                return shape

    def data(self, shape, dtype):
        if dtype == BOOL:
            return np.asarray(self.numbers.random(shape) < 0.5)
        if dtype.kind == "f":  # coarse enough to have ties
            return np.asarray(self.numbers.integers(-64, 65, shape) / 32, dtype)
        return np.asarray(self.numbers.integers(-128, 128, shape)).astype(dtype)

    # Tensors

    def name(self):
        self.serial += 1
        return f"{self.prefix}{self.serial}"

    def varying(self, low, high):
        size = (high, low, self.between(low, high))
        self.dims[f"{self.name()}n"] = size
        return size

    def input(self, shape, dtype=F32, data=None):
        names = {size: name for name, size in self.dims.items()}
        need(all(is_fixed(size) or size in names for size in shape))
        x, data = Tensor(self.name(), dtype, tuple(shape)), data or self.data
        self.inputs.append(x.described([names.get(size, size) for size in shape]))
        shapes = ([in_run(size, run) for size in shape] for run in range(RUNS))
        self.feeds[x.name] = [data(each_shape, dtype) for each_shape in shapes]
        return x

    def constant(self, data, dtype=None):
        data = np.asarray(data, dtype)
        self.weights.append(numpy_helper.from_array(data, name := self.name()))
        return Tensor(name, data.dtype, data.shape)

    def literal(self, number, dtype):
        value = numpy_helper.from_array(np.array(number, dtype))
        return self.node("Constant", shape=(), dtype=dtype, value=value)

    def ints(self, values):
        return self.constant(list(values), I64)

    def trained(self, shape, terms=1, dtype=F32):
        """Weights under which a sum of so many terms keeps its scale."""
        return self.constant(self.numbers.normal(0, max(terms, 1) ** -0.5, shape), dtype)

    def node(self, op, *operands, shape=None, dtype=None, rounds=False, **attributes):
        """The result has the shape and the type of the first operand, unless told otherwise."""
        shape = operands[0].shape if shape is None else tuple(shape)
        dtype = operands[0].dtype if dtype is None else dtype
        rounds = dtype.kind == "f" and (rounds or any(x and x.is_rounded for x in operands))
        result = Tensor(self.name(), dtype, shape, rounds)
        self.emit(op, operands, [result], **attributes)
        return result

    def emit(self, op, operands, results, **attributes):
        names = ([x.name if x else "" for x in side] for side in (operands, results))
        self.nodes.append(helper.make_node(op, *names, name=results[0].name, **attributes))

    def like(self, x, **changes):
        """A new name for a tensor that something else defines. Nothing is known of its bits."""
        return replace(x, name=self.name(), is_rounded=x.dtype.kind == "f", **changes)

    @contextmanager
    def body(self):
        """The nodes that are made inside, which see the tensors outside."""
        outer = self.nodes, self.pool
        self.nodes, self.pool, self.depth = [], self.pool.copy(), self.depth + 1
        try:
            yield self.nodes
        finally:
            (self.nodes, self.pool), self.depth = outer, self.depth - 1

    # What many layers do

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        if x.dtype.kind == "f" and (dtype.kind != "f" or dtype.itemsize == 2):
            need(not x.is_rounded)
            # ONNX leaves it open what becomes of a float that does not fit.
            x = self.cast(x, F32)
            x = self.node("Clip", x, self.literal(0, F32), self.literal(100, F32))
        elif x.dtype.kind in "iu" and dtype.kind == "f" and x.dtype.itemsize > 1:
            x = self.cast(x, np.dtype(np.int8))
        return self.node("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, x, shape):
        """One size may vary."""
        if not is_fixed(*shape):
            need(sum(not is_fixed(size) for size in shape) == 1 and 0 not in shape)
        target = self.ints(size if is_fixed(size) else -1 for size in shape)
        return self.node("Reshape", x, target, shape=shape, allowzero=1)

    def transpose(self, x, perm):
        return self.node("Transpose", x, shape=(x.shape[axis] for axis in perm), perm=perm)

    def slice(self, x, axis, start, stop, step=1):
        shape = list(x.shape)
        shape[axis] = each(lambda size: len(range(size)[start:stop:step]), shape[axis])
        return self.node(
            "Slice", x, *(self.ints([n]) for n in (start, stop, axis, step)), shape=shape
        )

    def fitted(self, x, shape, dtype):
        """Any tensor, repeated or cut to this shape."""
        x, wanted = self.cast(x, dtype), count(shape)
        if x.shape == tuple(shape):
            return x
        need(is_fixed(wanted, *shape) and least(count(x.shape)))
        flat = self.reshape(x, [count(x.shape)])
        if (repeats := -(-wanted // least(flat.shape[0]))) > 1:
            need(most(flat.shape[0]) * repeats <= 4 * MAX_ELEMENTS)
            longer = [each(lambda size: size * repeats, flat.shape[0])]
            flat = self.node("Tile", flat, self.ints([repeats]), shape=longer)
        start = self.pick(0, self.between(0, least(flat.shape[0]) - wanted))
        return self.reshape(self.slice(flat, 0, start, start + wanted), shape)

    def partner(self, shape, dtype):
        """A second operand: one that is there already, by preference."""
        shape = tuple(shape)
        alike = [x for x in self.pool if (x.shape, x.dtype) == (shape, dtype)]
        if alike and self.chance(0.8):
            return self.pick(*alike)
        if self.pool and self.chance(0.2):
            return self.fitted(self.pick(*self.pool), shape, dtype)
        if is_fixed(*shape) and self.chance(0.5):
            return self.constant(self.data(shape, dtype))
        return self.input(shape, dtype)

    def broadcast_partner(self, x, dtype=None):
        dtype, kind = x.dtype if dtype is None else dtype, self.random.random()
        if kind < 0.15:
            return self.literal(self.pick(0, 1, 2, 3), dtype)
        if kind < 0.55:
            return self.partner(x.shape, dtype)
        if kind < 0.75 and x.rank:
            axis = self.pick(min(1, x.rank - 1), x.rank - 1)
            return self.partner((x.shape[axis], *(1 for _ in x.shape[axis + 1 :])), dtype)
        shape = [self.pick(1, size) for size in x.shape]
        return self.partner(shape[self.pick(0, 0, self.between(0, x.rank)) :], dtype)
