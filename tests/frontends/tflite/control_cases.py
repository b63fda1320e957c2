"""Branches, loops and resource variables, in the forms that the converters write."""

import numpy as np
from frontends.tflite.nets import BOOL, F32, I8, I32, options

STEPS, WIDTH = 5, 3


def like(net, tensors):
    """A subgraph with an input like each tensor."""
    inner = net.subgraph()
    return inner, [inner.input(x.shape, **x.encoding) for x in tensors]


def choose(net, condition, inputs, then, otherwise, shape):
    arms = []
    for build in (then, otherwise):
        inner, given = like(net, inputs)
        arms.append(inner.give(build(inner, *given)))
    table = options("If", thenSubgraphIndex=arms[0], elseSubgraphIndex=arms[1])
    return net.op("IF", [condition, *inputs], table, dtype=F32, shape=shape)


def repeat(net, initial, going_on, step):
    (test, seen), (body, given) = like(net, initial), like(net, initial)
    table = options(
        "While",
        condSubgraphIndex=test.give(going_on(test, *seen)),
        bodySubgraphIndex=body.give(*step(body, *given)),
    )
    outputs = [net.tensor(x.shape, **x.encoding) for x in initial]
    return net.op("WHILE", initial, table, outputs=outputs)


def less(net, a, b):
    return net.op("LESS", [a, b], dtype=BOOL)


def alternating(net):
    flag = net.input((), BOOL)
    net.feeds[-1] = [np.array(value) for value in (True, False, True)]
    return flag


def branches(net):
    x, y = net.input((2, 3)), net.input((3,))
    for condition in (alternating(net), net.constant(np.array([False]))):
        choose(
            net,
            condition,
            [x, y],
            lambda n, a, b: n.op("ADD", [a, b]),
            lambda n, a, b: n.op("EXP", [a]),
            x.shape,
        )


def append_by_slices(net, rows, at, row):
    """TensorListSetItem, as the converter lowers it: the sizes of the slices change each trip."""
    pack, following = options("Pack", valuesCount=2), net.op("ADD", [at, 1])
    head = net.op("SLICE", [rows, [0, 0], net.op("PACK", [at, -1], pack, shape=(2,))])
    tail = net.op("SLICE", [rows, net.op("PACK", [following, 0], pack, shape=(2,)), [-1, -1]])
    return net.op("CONCATENATION", [head, row, tail], options("Concatenation"), shape=rows.shape)


def append_by_update(net, rows, at, row):
    begin = net.op("PACK", [at, 0], options("Pack", valuesCount=2), shape=(2,))
    return net.op("DYNAMIC_UPDATE_SLICE", [rows, row, begin], shape=rows.shape)


def over_a_sequence(net, append, limit):
    def going_on(net, trip, at, limit, *_):
        return net.op("LOGICAL_AND", [less(net, trip, 99), less(net, at, limit)])

    def step(net, trip, at, limit, x, w, state, rows):
        fed = net.op("FULLY_CONNECTED", [state, w], options("FullyConnected"))
        total = net.op("ADD", [fed, net.op("GATHER", [x, at], options("Gather"))])
        state = net.op("TANH", [total], shape=state.shape)
        counters = net.op("ADD", [trip, 1]), net.op("ADD", [1, at], dtype=I32)
        return *counters, limit, x, w, state, append(net, rows, at, state)

    tensors = net.input((STEPS, WIDTH)), net.weights(WIDTH, WIDTH), net.input((1, WIDTH))
    rows = net.constant(np.zeros((STEPS, WIDTH), F32))
    repeat(net, [net.constant(0), net.constant(0), limit, *tensors, rows], going_on, step)


def loops(net):
    for append in (append_by_slices, append_by_update):
        for limit in (STEPS, 1, 0):
            over_a_sequence(net, append, net.constant(limit))
    over_a_sequence(net, append_by_update, net.input((), I32, 0, STEPS))
    repeat(
        net,
        [net.input((), low=0.01, high=20)],
        lambda n, x: less(n, x, 9.0),
        lambda n, x: [n.op("MUL", [x, 1.5])],
    )


def accumulate(net, name, x):
    handle = net.resource(name)
    total = net.op(
        "ADD", [net.op("READ_VARIABLE", [handle], shape=x.shape, **x.encoding), x], shape=x.shape
    )
    net.op("ASSIGN_VARIABLE", [handle, total], outputs=[])
    return total


def variables(net):
    encodings = {"a": {}, "b": {}, "c": {}, "d": {"dtype": I8, "scale": 0.5, "zero_point": 3}}
    first = net.subgraph()
    for name, encoding in encodings.items():
        start = first.constant(net.random((4,), encoding.get("dtype", F32)), **encoding)
        first.op("ASSIGN_VARIABLE", [first.resource(name), start], outputs=[])
    net.op("CALL_ONCE", [], options("CallOnce", initSubgraphIndex=first.number), outputs=[])
    x = net.input((4,))
    accumulate(net, "a", accumulate(net, "a", x))
    accumulate(net, "d", net.input((4,), low=-9, high=9, **encodings["d"]))
    choose(
        net,
        alternating(net),
        [x],
        lambda n, x: accumulate(n, "b", x),
        lambda n, x: n.op("NEG", [x]),
        x.shape,
    )
    repeat(
        net,
        [net.constant(0), x],
        lambda n, at, _: less(n, at, 3),
        lambda n, at, x: [n.op("ADD", [at, 1]), accumulate(n, "c", x)],
    )
    for name in "bc":
        net.op("READ_VARIABLE", [net.resource(name)], dtype=F32, shape=(4,))


def composites(net):
    x = net.input((2, 3))
    inner, (given,) = like(net, [x])
    number = inner.give(inner.op("SQUARE", [given], shape=x.shape))
    net.op(
        "STABLEHLO_COMPOSITE",
        [x],
        options(
            "StableHLOComposite",
            name="some.square",
            decompositionSubgraphIndex=number,
            version=1,
            compositeAttributes=[0, 0, 1],
        ),
        shape=x.shape,
    )


GROUPS = [branches, loops, variables, composites]
