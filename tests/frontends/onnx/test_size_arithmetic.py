"""Random arithmetic on sizes gives what onnxruntime gives, at every size of one build."""

import contextlib
import itertools
import random

import numpy as np
import pytest
from frontends.onnx.models import ENGINES, IR_VERSION, assert_close, session_of
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as failures

FAILURES = (failures.Fail, failures.InvalidArgument, failures.RuntimeException)
FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.7071068, 1.1, 1.3, 1.5, 2.0, 3.0)


class RandomModel:
    """Tensors of rank 2 whose sizes are computed from those of earlier ones."""

    def __init__(self, seed):
        self.random, self.nodes, self.weights = random.Random(seed), [], []
        self.sizes, self.outputs = [], []
        x = self.measured("x")
        for _ in range(3):
            use = self.random.choice([getattr(self, name) for name in dir(self) if "use_" in name])
            self.outputs.append(x := self.measured(use(self.random.choice(["x", x]))))
        self.outputs.append(self.integer(3))

    def proto(self):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", "m"])
        outputs = [
            helper.make_empty_tensor_value_info(self.op("Identity", y)) for y in self.outputs
        ]
        graph = helper.make_graph(self.nodes, "sizes", [x], outputs, self.weights)
        opsets = [helper.make_opsetid("", 18)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def op(self, kind, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, data):
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def measured(self, x):
        self.sizes += [self.op("Gather", self.op("Shape", x), axis) for axis in (0, 1)]
        return x

    def vector(self, *items):
        return self.op("Concat", *(self.op("Unsqueeze", x, [0]) for x in items), axis=0)

    def integer(self, depth):
        pick, number = self.random.choice, self.random.randint
        if depth == 0:
            return pick(self.sizes)
        a, b = self.integer(depth - 1), pick([self.integer(number(0, depth - 1)), number(-4, 9)])
        match pick(
            ["Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Neg", "Abs", "Where", "Cast"]
        ):
            case "Neg" | "Abs" as kind:
                return self.op(kind, a)
            case "Mul":
                return self.op("Mul", a, pick([number(-2, 3), self.sizes[1]]))
            case "Div" | "Mod" as kind:
                divisor = pick([number(2, 7), number(2, 7), number(-4, -2), self.sizes[1]])
                return self.op(
                    kind, a, divisor, **({"fmod": number(0, 1)} if kind == "Mod" else {})
                )
            case "Where":
                test = self.op(
                    pick(["Less", "Equal", "GreaterOrEqual"]), self.integer(depth - 1), b
                )
                return self.op("Where", test, a, pick([b, self.op("Add", a, 1)]))
            case "Cast":
                rounded = self.op(pick(["Floor", "Ceil", "Round", "Identity"]), self.real(depth))
                return self.op("Cast", rounded, to=TensorProto.INT64)
            case kind:
                return self.op(kind, a, b)

    def real(self, depth):
        pick = self.random.choice
        if depth == 0 or pick([0, 0, 1]):
            a = self.op("Cast", self.integer(max(depth - 1, 0)), to=TensorProto.FLOAT)
        else:
            a = self.real(depth - 1)
        if (kind := pick(["Mul", "Mul", "Div", "Div", "Add", "Sub", "Sqrt"])) == "Sqrt":
            return self.op("Sqrt", self.op("Abs", a))
        size = self.op("Cast", self.sizes[1], to=TensorProto.FLOAT)
        return self.op(kind, a, pick([*FRACTIONS, size, size]))

    def length(self, least=0):
        return self.op("Clip", self.integer(2), least, self.random.choice([12, 40]))

    def use_pad(self, x):
        amounts = (self.op("Clip", self.integer(2), -1, 9) for _ in range(2))
        return self.op("Pad", x, self.vector(0, next(amounts), next(amounts), 0))

    def use_blocks(self, x):
        block, rows = self.random.randint(2, 5), self.op("Gather", self.op("Shape", x), 0)
        padded = self.op(
            "Pad", x, self.vector(0, 0, self.op("Mod", self.op("Neg", rows), block), 0)
        )
        return self.op("Reshape", padded, [block, -1])

    def use_slice(self, x):
        ends = (self.vector(self.integer(self.random.randint(1, 3))) for _ in range(2))
        return self.op("Slice", x, *ends, [0], [self.random.choice([1, 1, 2, -1, -3])])

    def use_range(self, x):
        step = self.random.choice([1, 2, -1, 3])
        if self.random.random() < 0.5:
            steps = self.op("Range", self.integer(1), self.integer(2), step)
        else:
            steps = self.op("Range", 0.5, self.real(1), float(step))
        column = self.op("Unsqueeze", self.op("Cast", steps, to=TensorProto.FLOAT), [1])
        return self.op("Add", column, self.op("ReduceSum", x, [0]))

    def use_broadcast(self, x):
        rows = self.op("Gather", self.op("Shape", x), 0)
        count = self.op("Where", self.op("Less", self.integer(1), self.integer(1)), rows, 1)
        column = self.op("Unsqueeze", self.op("Range", 0, count, 1), [1])
        return self.op("Mul", x, self.op("Cast", self.op("Add", column, 2), to=TensorProto.FLOAT))

    def use_tile(self, x):
        return self.op("Tile", x, self.vector(1, self.op("Clip", self.integer(2), 0, 3)))

    def use_resize(self, x):
        x = self.op("Pad", x, [1, 1, 2, 0])
        if self.random.random() < 0.5:
            return self.op("Resize", x, "", "", self.vector(self.length(1), 3), mode="linear")
        scale = self.op("Clip", self.random.choice([*FRACTIONS, self.real(0)]), 0.5, 3.0)
        return self.op("Resize", x, "", self.vector(scale, 1.0), mode="linear")

    def use_window(self, x):
        image = self.op("Unsqueeze", self.op("Pad", x, [1, 2, 1, 1]), [0, 1])
        stride = self.random.randint(1, 3)
        y = self.op("Conv", image, np.ones((2, 1, 3, 3)), strides=[stride, 1])
        return self.op("Flatten", y, axis=2)


def check(engine, seed):
    """Returns the share of the sizes at which the model runs."""
    model = RandomModel(seed).proto()
    dims = {"n": (1 + seed % 3, 14), "m": (1, 3)}
    session, samples = session_of(model), []
    shapes = list(itertools.product(*(range(low, high + 1) for low, high in dims.values())))
    for shape in shapes:
        feeds = {"x": np.random.default_rng(seed).standard_normal(shape, np.float32)}
        with contextlib.suppress(*FAILURES):
            samples.append((feeds, session.run(None, feeds)))
    runner = ENGINES[engine](model, dims=dims) if samples else None
    for feeds, wanted in samples:
        for got, want in zip(runner.run(feeds).values(), wanted, strict=True):
            assert_close(got, want, f"seed {seed} at {feeds['x'].shape}")
    return len(samples) / len(shapes)


@pytest.mark.parametrize(("engine", "count"), [("interpreter", 120), ("c", 8)])
def test_random_arithmetic_on_sizes(engine, count):
    assert np.mean([check(engine, seed) for seed in range(count)]) > 0.8
