"""Seeded offline ONNX models over a signal `x[batch, channels, time]`, and their streamed runs.

    python tests/passes/streaming/random_signals.py 0 1000 [compile]

tries more of them than the tests do.
"""

import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import nnkiln

LENGTH = 576
"""A multiple of every hop that can come up."""
END = 2**63 - 1


class Signal(NamedTuple):
    name: str
    channels: int
    rate: Fraction
    extra: int
    """It has `rate * time + extra` frames."""


class RandomModel:
    """A causal one pads only at the start, and by as much as its windows need."""

    def __init__(self, seed, is_causal):
        self.random, self.is_causal = np.random.default_rng(seed), is_causal
        self.nodes, self.weights = [], []
        self.batch, self.channels = self.pick(1, 1, 2), self.pick(1, 2, 4)
        self.signals = [Signal("x", self.channels, Fraction(1), 0)]
        layers = [self.conv, self.conv, self.join, self.join, self.transposed, self.pool]
        layers += [self.padded_ahead, self.steered, self.recurrent, self.running, self.upsampled]
        layers += [self.planar, self.per_frame]
        layers += [] if is_causal else [self.trimmed, self.mirrored, self.overlapped]
        for _ in range(self.pick(3, 5, 8)):
            x = self.signals[-1]
            y = self.pick(*layers)(x)
            is_usable = (
                12 % y.rate.denominator == 0 and y.rate <= 8 and y.extra > -LENGTH * y.rate / 3
            )
            self.signals.append(y if is_usable else self.per_frame(x))

    def proto(self):
        def typed(name, shape):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Identity", [self.signals[-1].name], ["y"])],
            "random",
            [typed("x", [self.batch, self.channels, "time"]), typed("knob", [1, 1, 1])],
            [typed("y", [None] * 3)],
            self.weights,
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])

    def inputs(self):
        x = self.random.standard_normal((self.batch, self.channels, LENGTH), np.float32)
        return {"x": x, "knob": np.full((1, 1, 1), 0.7, np.float32)}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def add(self, kind, *operands, **attributes):
        names = [x if isinstance(x, str) else self.stored(np.asarray(x)) for x in operands]
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def stored(self, array):
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def drawn(self, *shape):
        return self.random.standard_normal(shape, np.float32) / np.float32(
            np.prod(shape[1:]) ** 0.5
        )

    def pads(self, needed):
        return [needed, 0] if self.is_causal else self.random.integers(0, needed + 2, 2).tolist()

    def slid(self, x, name, span, stride, pads):
        rate, frames = x.rate / stride, int(x.rate * LENGTH) + x.extra + sum(pads)
        return Signal(name, x.channels, rate, (frames - span) // stride + 1 - int(rate * LENGTH))

    def conv(self, x, pads=None, taps=None, dilation=None):
        taps, dilation = taps or self.pick(1, 2, 3, 5), dilation or self.pick(1, 1, 2, 7, 20)
        span, groups = (taps - 1) * dilation + 1, self.pick(1, 1, x.channels)
        stride = 1 if pads else self.pick(1, 1, 1, 2, 3)
        pads, filters = pads or self.pads(max(span - stride, 0)), groups * self.pick(1, 2, 5)
        weights = (self.drawn(filters, x.channels // groups, taps), self.drawn(filters))
        window = {"dilations": [dilation], "strides": [stride], "pads": pads, "group": groups}
        name = self.add("Tanh", self.add("Conv", x.name, *weights, **window))
        return self.slid(x, name, span, stride, pads)._replace(channels=filters)

    def planar(self, x):
        """A window over channels and time, as over a spectrogram."""
        dilation = self.pick(1, 9)
        before, after = self.pads(2 * dilation)
        window = {"pads": [1, before, 1, after], "dilations": [1, dilation]}
        image = self.add("Unsqueeze", x.name, [1])
        image = self.add("Conv", image, self.drawn(1, 1, 3, 3), self.drawn(1), **window)
        return self.slid(x, self.add("Squeeze", image, [1]), 2 * dilation + 1, 1, (before, after))

    def padded_ahead(self, x):
        """One pad for several layers, so that the first ones compute on padding alone."""
        name = self.add("Pad", x.name, [0, 0, 8, 0, 0, 0], np.float32(self.pick(0, 0.5)))
        x = self.conv(x._replace(name=name, extra=x.extra + 8), [0, 0], 3, 1)
        x = self.pick(self.per_frame, self.steered, self.recurrent, self.running, self.join_own)(x)
        return self.conv(x, [0, 0], 3, 3)

    def mirrored(self, x):
        pads = self.random.integers(0, 7, 2).tolist()
        mode = self.pick("reflect", "edge")
        name = self.add("Pad", x.name, [0, 0, pads[0], 0, 0, pads[1]], mode=mode)
        return x._replace(name=name, extra=x.extra + sum(pads))

    def trimmed(self, x):
        before, after, step = self.pick(0, 1, 6), self.pick(0, 3), self.pick(1, 1, 2)
        name = self.add("Slice", x.name, [before], [-after or END], [2], [step])
        return self.slid(x, name, 1, step, (-before, -after))

    def transposed(self, x):
        taps, stride, filters = self.pick(1, 2, 3, 4, 8), self.pick(1, 2, 4), self.pick(1, 3)
        dilation = self.pick(1, 1, 3)
        surplus = (taps - 1) * dilation + 1 - stride
        crops = self.pads(max(surplus, 0))[::-1]
        weights = (self.drawn(x.channels, filters, taps), self.drawn(filters))
        window = {"strides": [stride], "dilations": [dilation], "pads": crops}
        name = self.add("ConvTranspose", x.name, *weights, **window)
        return Signal(name, filters, x.rate * stride, x.extra * stride + surplus - sum(crops))

    def pool(self, x):
        taps, stride = self.pick(2, 3, 5), self.pick(1, 2)
        pads = [min(amount, taps - 1) for amount in self.pads(taps - stride)]
        kind, more = self.pick(
            ("MaxPool", {}), ("AveragePool", {"count_include_pad": self.pick(0, 1)})
        )
        name = self.add(kind, x.name, kernel_shape=[taps], strides=[stride], pads=pads, **more)
        return self.slid(x, name, taps, stride, pads)

    def upsampled(self, x):
        times, mode = (
            self.pick(2, 4),
            "nearest" if self.is_causal else self.pick("nearest", "linear"),
        )
        name = self.add("Resize", x.name, "", np.float32([1, 1, times]), mode=mode)
        return Signal(name, x.channels, x.rate * times, x.extra * times)

    def overlapped(self, x):
        """Framing as in `unfold`, an op on each frame, and overlap-add as in `fold`."""
        taps, stride = self.pick(4, 6), self.pick(2, 3)
        framed = self.slid(x, "", taps, stride, ())
        length = self.add("Shape", x.name, start=2)
        starts = self.add(
            "Range", 0, self.add("Sub", self.add("Squeeze", length), taps - 1), stride
        )
        places = self.add("Add", self.add("Unsqueeze", starts, [0]), np.arange(taps)[:, None])
        frames = self.add("Softmax", self.add("Gather", x.name, places, axis=2), axis=2)
        frames = self.add("Reshape", frames, [self.batch, x.channels * taps, -1])
        image = self.add("Concat", [1], length, axis=0)
        name = self.add("Col2Im", frames, image, [1, taps], strides=[1, stride])
        is_usable = 12 % framed.rate.denominator == 0
        return x._replace(name=self.add("Squeeze", name, [2])) if is_usable else x

    def recurrent(self, x):
        (kind, gates), units = self.pick(("GRU", 3), ("LSTM", 4), ("RNN", 1)), 3
        weights = [self.drawn(gates * units, size)[None] for size in (x.channels, units)]
        first = self.add("Expand", "knob", [1, self.batch, units]) if self.pick(0, 0, 1) else ""
        steps = self.add("Transpose", x.name, perm=[2, 0, 1])
        bias = self.drawn(2 * gates * units)[None]
        steps = self.add(kind, steps, *weights, bias, "", first, hidden_size=units)
        name = self.add("Transpose", self.add("Squeeze", steps, [1]), perm=[1, 2, 0])
        return x._replace(name=name, channels=units)

    def running(self, x):
        total = self.add("CumSum", x.name, 2, exclusive=self.pick(0, 1))
        return x._replace(name=self.add("Mul", total, np.float32(0.01)))

    def steered(self, x):
        return x._replace(name=self.add("Add", self.add("Mul", x.name, "knob"), "knob"))

    def per_frame(self, x):
        """With the batch and time as one axis, and junk frames made NaN or infinite."""
        rows = self.add("Reshape", self.add("Transpose", x.name, perm=[0, 2, 1]), [-1, x.channels])
        rows = self.add("Softmax", self.add("MatMul", rows, self.drawn(x.channels, 3)))
        rows = self.add("Reshape", rows, [self.batch, -1, 3])
        return x._replace(name=self.add("Transpose", rows, perm=[0, 2, 1]), channels=3)

    def join_own(self, x):
        return x._replace(name=self.add("Mul", x.name, self.add("Sigmoid", x.name)))

    def join(self, x):
        """With an earlier signal of its rate. The longer one is trimmed."""
        other = self.pick(*(y for y in self.signals if y.rate == x.rate))
        extra, parts = min(x.extra, other.extra), []
        for y in (x, other):
            before = 0 if self.is_causal else int(self.random.integers(y.extra - extra + 1))
            end = extra + before - y.extra
            parts.append(self.add("Slice", y.name, [before], [end or END], [2]))
        if x.channels == other.channels:
            return x._replace(name=self.add("Add", *parts), extra=extra)
        return Signal(
            self.add("Concat", *parts, axis=1), x.channels + other.channels, x.rate, extra
        )


def offline(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)[0]


def streamed(runner, inputs, hops=(1, 1, 2, 3, 7, 16, 40), heir=None):
    """The joined blocks of the first output. Half way, the state moves to `heir`."""
    random, blocks, at = np.random.default_rng(0), [], 0
    timed = {x.name: x.time_axis for x in runner.inputs if x.time_axis is not None}
    length = next(inputs[name].shape[axis] for name, axis in timed.items())
    while at + runner.hop * min(hops) <= length:
        if heir and at >= length // 2:
            heir.restore_state(runner.save_state())
            runner, heir = heir, None
        end = at + runner.hop * min(random.choice(hops), (length - at) // runner.hop)
        parts = {name: inputs[name].take(range(at, end), axis) for name, axis in timed.items()}
        blocks.append(runner.run(inputs | parts)[runner.outputs[0].name])
        at = end
    return np.concatenate(blocks, runner.outputs[0].time_axis)


def assert_streams(runner, inputs, expected, **how):
    axis, delay = runner.outputs[0].time_axis, runner.outputs[0].delay
    found, expected = (np.moveaxis(y, axis, 0) for y in (streamed(runner, inputs, **how), expected))
    count = min(len(found) - delay, len(expected))
    assert count > len(expected) / 5
    assert not found[:delay].any()
    bound = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(found[delay:][:count], expected[:count], atol=bound, rtol=0)


def check(seed, engine):
    """Even seeds are causal. Every third has a block of fixed size."""
    model = RandomModel(seed, is_causal=seed % 2 == 0)
    proto, inputs = model.proto(), model.inputs()
    heir = nnkiln.interpret(proto, stream="time", dims={"time": (1, 40 * 12)})
    hops = [model.pick(1, 4, 9, 16)] if seed % 3 == 0 else [1, 1, 2, 3, 7, 16, 40]
    runner = engine(proto, stream="time", dims={"time": (heir.hop * hops[0], heir.hop * hops[-1])})
    expected = offline(proto, inputs)
    inputs["x"] = inputs["x"][..., : LENGTH * 2 // 3]  # The end of the signal affects what is near.
    first, second = (runner, heir) if seed % 4 < 2 else (heir, runner)
    assert_streams(first, inputs, expected, hops=hops, heir=second)
    assert not (model.is_causal and runner.outputs[0].delay)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:3])):
        try:
            check(number, getattr(nnkiln, (*sys.argv[3:], "interpret")[0]))
        except Exception as error:
            print(number, type(error).__name__, str(error)[:300])
