"""Float ONNX models for the exporter."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """`net.Relu(x)` adds a node and gives its output's name. An array operand is a constant."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.shapes, self.state = [], [], {}, {}

    def input(self, *shape, name="x"):
        self.shapes[name] = shape
        return name

    def weights(self, *shape, fan_in=1):
        return (self.rng.standard_normal(shape) / np.sqrt(fan_in)).astype("f4")

    def dense(self, x, inputs, outputs):
        return self.Gemm(x, self.weights(inputs, outputs, fan_in=inputs), self.weights(outputs))

    def conv(self, x, *shape, **attributes):
        w = self.weights(*shape, fan_in=np.prod(shape[1:]))
        return self.Conv(x, w, self.weights(shape[0]), **attributes)

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            name = f"{op.lower()}{len(self.nodes)}"
            names = [name, *(f"{name}_{n}" for n in range(1, outputs))]
            inputs = list(map(self._operand, operands))
            self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
            return names if outputs > 1 else name

        return add

    def _operand(self, x):
        if isinstance(x, str):
            return x
        array = np.asarray(x, "f4" if isinstance(x, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def save(self, path, outputs):
        outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info(n, 1, shape) for n, shape in self.shapes.items()],
            [onnx.ValueInfoProto(name=n) for n in dict.fromkeys((*outputs, *self.state.values()))],
            self.constants,
        )
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


def perceptron(n, batch=1):
    x = n.Sigmoid(n.dense(n.input(batch, 39), 39, 50))
    return n.dense(n.Relu(n.dense(x, 50, 21)), 21, 10)


def wide(n, batch=1):
    return n.dense(n.Tanh(n.dense(n.input(batch, 1500), 1500, 16)), 16, 4)


def curves(n, batch=1):
    """Each is one activation, however many ops it takes."""
    x = n.input(batch, 12)
    for op in ("Gelu", "Elu", "Softplus", "HardSwish", "LeakyRelu", "Mish", "Abs"):
        x = getattr(n, op)(n.dense(x, 12, 12))
    return n.Clip(n.dense(n.Log(n.Add(x, 0.5)), 12, 12), -1.0, 1.0)


def residual(n, batch=1):
    x = n.Div(n.Sub(n.input(batch, 20), n.weights(20)), 1 + n.weights(20) ** 2)
    y = n.Relu(n.Add(x, n.dense(n.Tanh(x), 20, 20)))
    return n.dense(n.Concat(n.Slice(y, [3], [17], [1]), x, axis=1), 34, 7)


def lstm(n, batch=1):
    h, c = (n.input(1, batch, 12, name=name) for name in "hc")
    x = n.Unsqueeze(n.input(batch, 10), [0])
    weights = (n.weights(1, 48, 10, fan_in=10), n.weights(1, 48, 12, fan_in=12), n.weights(1, 96))
    y, n.state["h"], n.state["c"] = n.LSTM(x, *weights, "", h, c, hidden_size=12, outputs=3)
    return n.dense(n.Reshape(y, [batch, 12]), 12, 5)


def gru_over_time(n, batch=1):
    x = n.Transpose(n.input(batch, 2, 6), perm=[1, 0, 2])
    weights = (n.weights(2, 24, 6, fan_in=6), n.weights(2, 24, 8, fan_in=8), n.weights(2, 48))
    y = n.GRU(x, *weights, hidden_size=8, direction="bidirectional")
    return n.Flatten(n.Transpose(y, perm=[2, 0, 1, 3]))


def delay_line(n, batch=1):
    """One state is the other's next value."""
    x, a, b = (n.input(batch, 6, name=name) for name in "xab")
    n.state = {"a": n.Identity(x), "b": n.Identity(a)}
    return n.dense(n.Concat(x, a, b, axis=1), 18, 4)


def convolutions(n, batch=1):
    x = n.MaxPool(n.Relu(n.conv(n.input(batch, 8, 41), 16, 8, 6)), kernel_shape=[3], strides=[3])
    x = n.Tanh(n.conv(x, 12, 16, 3, pads=[1, 1]))
    x = n.conv(x, 6, 4, 2, dilations=[2], group=3)
    x = n.Sigmoid(n.MaxPool(x, kernel_shape=[2], strides=[2]))
    return n.dense(n.Flatten(x), 30, 5)


def gated_and_padded(n, batch=1):
    """The product's padding is not zero, but the convolution's has to be."""
    x = n.input(batch, 7, 3)
    x = n.Mul(n.Sigmoid(x), n.Sigmoid(n.Mul(x, n.weights(3))))
    return n.conv(n.Transpose(x, perm=[0, 2, 1]), 4, 3, 3, pads=[1, 1])


def channels_first_output(n, batch=1):
    x = n.Mul(n.input(batch, 8, 1, 31), n.weights(8, 1, 1))
    x = n.Relu(n.conv(x, 16, 8, 1, 7))
    return n.MaxPool(x, kernel_shape=[1, 2], strides=[1, 2], ceil_mode=1)


def images(n, batch=1):
    x = n.Relu(n.conv(n.input(batch, 2, 8, 8), 4, 2, 3, 3))
    x = n.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1])
    x = n.AveragePool(n.conv(x, 3, 4, 3, 3, pads=[1, 1, 1, 1]), kernel_shape=[2, 2])
    return n.Flatten(n.GlobalAveragePool(n.PRelu(x, n.weights(3, 1, 1))))


def normalized(n, batch=1):
    x = n.LayerNormalization(n.dense(n.input(batch, 16), 16, 24), n.weights(24), n.weights(24))
    return n.Softmax(n.dense(x, 24, 5))


def weights_first(n, batch=1):
    y = n.MatMul(n.weights(5, 9), n.Transpose(n.input(batch, 9)))
    return n.Min(n.Transpose(y), n.weights(5))


def several(n, batch=1):
    a, b = n.input(batch, 9, name="a"), n.input(batch, 9, name="b")
    return n.Max(a, b), n.Mul(a, n.Sigmoid(b)), n.Add(n.Mul(a, 0.0), 1.5), n.Identity(b)


def random_chain(n, batch=1):
    """A few layers over `[batch, channels, width]`, chosen by the net's own generator."""
    rng = n.rng
    channels, width = rng.integers(1, 7).item(), rng.integers(12, 20).item()
    x = n.input(batch, channels, width)
    for _ in range(5):
        window, stride = rng.integers(1, min(width, 3) + 1).item(), rng.integers(1, 3).item()
        pads = rng.integers(0, window, 2).tolist()
        slid = (width + sum(pads) - window) // stride + 1
        match rng.integers(7):
            case 0 | 1:
                filters = rng.choice([3, 4, 8]).item()
                x = n.conv(x, filters, channels, window, strides=[stride], pads=pads)
                channels, width = filters, slid
            case 2:
                x, width = n.MaxPool(x, kernel_shape=[window], strides=[stride], pads=pads), slid
            case 3:
                x = getattr(n, rng.choice(["LeakyRelu", "Abs", "Neg"]))(x)
            case 4:
                x = n.Mul(x, n.weights(*((channels, 1), (width,))[rng.integers(2)]))
            case 5:
                x, channels, width = n.Transpose(x, perm=[0, 2, 1]), width, channels
            case 6:
                x, width = n.MatMul(x, n.weights(width, 5, fan_in=width)), 5
    return x
