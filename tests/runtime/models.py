"""Small ONNX models for the tests of the runners and the command line."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser


def from_text(text, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def dense_weights(seed=0):
    return np.random.default_rng(seed).standard_normal((4, 3), np.float32)


def dense(seed=0):
    text = "(float[2,4] x) => (float[2,3] y) { [product] p = MatMul(x, w) [relu] y = Relu(p) }"
    return from_text(text, w=dense_weights(seed))


def dense_result(x, seed=0):
    return np.maximum(x @ dense_weights(seed), 0)


def accumulator(gain=2):
    """y is `gain` times the sum of every x so far."""
    return from_text(
        """(float[3] x, float[3] h) => (float[3] y, float[3] h_next) {
            h_next = Add(x, h)
            y = Mul(h_next, gain)
        }""",
        gain=np.full(3, gain, np.float32),
    )


def varying():
    return from_text(
        """(float[n,2] a, float[n,2] b) => (float[n,2] sum, float[?,2] odd, int64[2,?] found) {
            sum = Add(a, b)
            odd = Slice(sum, one, end, zero, two)
            found = NonZero(sum)
        }""",
        **{name: np.array([n]) for name, n in {"zero": 0, "one": 1, "two": 2, "end": 5}.items()},
    )


def negations(names, shape=(2,)):
    """An input of each name, and its negation under that name and `/neg`."""
    sides = (
        [helper.make_tensor_value_info(name + suffix, TensorProto.FLOAT, shape) for name in names]
        for suffix in ("", "/neg")
    )
    nodes = [helper.make_node("Neg", [name], [f"{name}/neg"], name) for name in names]
    graph = helper.make_graph(nodes, "negations", *sides)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
