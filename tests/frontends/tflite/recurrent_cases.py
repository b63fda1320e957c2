"""Operators with state. Each net is run several times in a row."""

from itertools import product

import numpy as np
from frontends.tflite.nets import I8, I16, I32, I64, NONE, RELU, RELU6, TANH, options
from frontends.tflite.quantized_cases import activations, encoding, weights

BATCH, STEPS, FEATURES, UNITS = 2, 4, 5, 6
FLAGS = (False, True)


def matrix_maker(net, hybrid):
    return lambda *shape: weights(net, shape) if hybrid else net.weights(*shape, spread=0.5)


def sequence(time_major):
    return (STEPS, BATCH, FEATURES) if time_major else (BATCH, STEPS, FEATURES)


def lstm_inputs(net, matrix, coupled=False, peepholes=False, projected=False, normed=False):
    gates, width = [not coupled, True, True, True], 3 if projected else UNITS
    return [
        *(matrix(UNITS, FEATURES) if gate else None for gate in gates),
        *(matrix(UNITS, width) if gate else None for gate in gates),
        *(matrix(UNITS) if gate and peepholes else None for gate in gates[:3]),
        *(net.weights(UNITS) if gate else None for gate in gates),
        matrix(width, UNITS) if projected else None,
        net.weights(width) if projected else None,
        net.variable((BATCH, width)),
        net.variable((BATCH, UNITS)),
        *(net.weights(UNITS) if gate and normed else None for gate in gates),
    ]


def lstm(net, hybrid=False):
    for variant in product(FLAGS, repeat=4):
        fields = {
            "fusedActivationFunction": net.pick(TANH, TANH, RELU6),
            "cellClip": net.pick(0.0, 0.7),
            "projClip": net.pick(0.0, 0.4),
            "asymmetricQuantizeInputs": net.pick(*FLAGS),
        }
        inputs = lstm_inputs(net, matrix_maker(net, hybrid), *variant)
        if net.pick(0, 1, 2):
            table = options("UnidirectionalSequenceLSTM", timeMajor=net.pick(*FLAGS), **fields)
            net.op(
                "UNIDIRECTIONAL_SEQUENCE_LSTM",
                [net.input(sequence(table.timeMajor)), *inputs],
                table,
            )
        else:
            net.op("LSTM", [net.input((BATCH, FEATURES)), *inputs], options("LSTM", **fields))


def bidirectional(net, hybrid=False):
    """LiteRT leaves its buffers when it merges batch-major outputs, or is hybrid and time-major."""
    matrix = matrix_maker(net, hybrid)
    for time_major, merged in ((False, False), (True, False), (True, True))[: 1 if hybrid else 3]:
        fields = {"fusedActivationFunction": TANH, "timeMajor": time_major, "mergeOutputs": merged}
        x = net.input(sequence(time_major))
        a, b = (lstm_inputs(net, matrix, peepholes=net.pick(*FLAGS)) for _ in range(2))
        for kind, inputs in (
            ("LSTM", [*a[:17], *b[:17], *a[17:19], *b[17:19], *[None] * 9]),
            ("RNN", [*rnn_inputs(net, matrix), *rnn_inputs(net, matrix), *[None] * 3]),
        ):
            table = options(f"BidirectionalSequence{kind}", **fields)
            outputs = [net.tensor() for _ in range(2 - merged)]
            net.op(f"BIDIRECTIONAL_SEQUENCE_{kind}", [x, *inputs], table, outputs=outputs)


def rnn_inputs(net, matrix):
    return [
        matrix(UNITS, FEATURES),
        matrix(UNITS, UNITS),
        net.weights(UNITS),
        net.variable((BATCH, UNITS)),
    ]


def simple(net, hybrid=False):
    matrix = matrix_maker(net, hybrid)
    for activation, flag in product((NONE, RELU, TANH), FLAGS):
        fields = {
            "fusedActivationFunction": activation,
            "asymmetricQuantizeInputs": net.pick(*FLAGS),
        }
        x = net.input((BATCH, FEATURES))
        net.op("RNN", [x, *rnn_inputs(net, matrix)], options("RNN", **fields))
        table = options("SequenceRNN", timeMajor=flag, **fields)
        net.op(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            [net.input(sequence(flag)), *rnn_inputs(net, matrix)],
            table,
        )
        rank, memory = net.sizes(2, 3)
        inputs = [
            x,
            matrix(UNITS, FEATURES),
            matrix(UNITS, memory),
            net.weights(UNITS // rank) if flag else None,
        ]
        net.op(
            "SVDF",
            [*inputs, net.variable((BATCH, UNITS * memory))],
            options("SVDF", rank=rank, **fields),
        )


def integer_svdf(net, state_type=I16):
    for rank, memory in product((1, 2), (1, 2, 5)):
        x, coding = activations(net, (BATCH, 20), I8, 4), encoding(net, state_type, 40)
        coding["zero_point"] = 0
        time_scale = encoding(net, state_type, 2)["scale"]
        time_w = net.constant(net.random((16, memory), state_type) // 4, scale=time_scale)
        bias = net.constant(
            net.random((16 // rank,), I32, -999, 999), scale=coding["scale"] * time_scale
        )
        inputs = [
            x,
            weights(net, (16, 20)),
            time_w,
            bias,
            net.variable((BATCH, 16 * memory), **coding),
        ]
        net.graph.outputs += [inputs[-1].index] * (rank - 1)
        table = options("SVDF", rank=rank, fusedActivationFunction=RELU)
        net.op("SVDF", inputs, table, shape=(BATCH, 16 // rank), **encoding(net, I8, 10))


def integer_lstm(net, dtype=I8, variants=((False,) * 4,) * 8):
    def vector(dtype, reach, scale):
        return net.constant(net.random((units,), dtype, -reach, reach), scale=scale)

    for coupled, peepholes, projected, normed in variants:
        units = 13 if peepholes else 19  # from 16 on, LiteRT rounds peepholes as the CPU suits
        table = options(
            "UnidirectionalSequenceLSTM",
            fusedActivationFunction=TANH,
            timeMajor=net.pick(*FLAGS),
            cellClip=net.pick(0.0, 0.9, 10.0),
            projClip=net.pick(0.0, 0.8),
        )
        x, gates = (
            activations(net, sequence(table.timeMajor), dtype, 8),
            [not coupled, True, True, True],
        )
        out = encoding(net, dtype, 3)
        out["zero_point"] //= 4
        hidden = encoding(net, dtype, 3) | {"zero_point": -9} if projected else out
        inputs = [
            *(weights(net, (units, FEATURES)) if gate else None for gate in gates),
            *(weights(net, (units, units)) if gate else None for gate in gates),
            *(vector(I16, 32767, 2**-15) if gate and peepholes else None for gate in gates[:3]),
            *(vector(I64 if dtype == I16 else I32, 4000, 1e-4) if gate else None for gate in gates),
            weights(net, (units, units)) if projected else None,
            vector(I32, 999, 1e-4) if projected else None,
            net.variable((BATCH, units), **out),
            net.variable((BATCH, units), dtype=I16, scale=2.0 ** net.pick(-10, -11, -12, -13, -15)),
            *(vector(I16, 32767, 4e-5) if gate and normed else None for gate in gates),
        ]
        between = [net.tensor((0,), I16, np.float32(net.rng.uniform(2e-4, 9e-4))) for _ in range(4)]
        between.append(net.tensor((0,), **hidden))
        net.graph.outputs.append(inputs[18].index)  # the cell is finer than the output
        net.op(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            [x, *inputs],
            table,
            between=between,
            shape=(*x.shape[:2], units),
            **out,
        )
