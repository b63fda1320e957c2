"""Every operator against the runtimes' reference kernels; integers bit for bit."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from frontends.tflite import control_cases, plain_cases, quantized_cases, recurrent_cases
from frontends.tflite.nets import I8, I16, U8, Net, differences, litert, options

import nnkiln
from nnkiln.frontends import tflite

LITERT, MICRO = "litert", "tflite-micro"
FLOAT_CELLS = [recurrent_cases.lstm, recurrent_cases.bidirectional, recurrent_cases.simple]
LSTM_VARIANTS = list(product((False, True), repeat=4))

CASES = {
    **{
        group.__name__: (group, LITERT)
        for group in (*plain_cases.GROUPS, *control_cases.GROUPS, *FLOAT_CELLS)
    },
    "hybrid": (quantized_cases.hybrid, LITERT),
    **{f"hybrid-{g.__name__}": (partial(g, hybrid=True), LITERT) for g in FLOAT_CELLS},
    **{
        f"{dtype}-{group.__name__}-{runtime}": (
            partial(group, dtype=dtype, micro=runtime == MICRO),
            runtime,
        )
        for group in quantized_cases.GROUPS
        for dtype, runtime in ((I8, LITERT), (U8, LITERT), (I16, LITERT), (I8, MICRO), (I16, MICRO))
    },
    "int8-lstm-litert": (partial(recurrent_cases.integer_lstm, variants=LSTM_VARIANTS), LITERT),
    "int8-lstm-tflite-micro": (recurrent_cases.integer_lstm, MICRO),
    "int16-lstm-tflite-micro": (partial(recurrent_cases.integer_lstm, dtype=I16), MICRO),
    "int8-svdf-litert": (recurrent_cases.integer_svdf, LITERT),
    "int8-svdf-tflite-micro": (recurrent_cases.integer_svdf, MICRO),
    "int8-narrow-svdf-tflite-micro": (partial(recurrent_cases.integer_svdf, state_type=I8), MICRO),
}


@pytest.mark.parametrize("name", CASES)
def test_interpreted(name, tmp_path):
    fill, runtime = CASES[name]
    assert differences(Net.of(fill, name), tmp_path, rounding=runtime) == []


COMPILED = {
    "float": [name for name in CASES if "-" not in name],
    "int8": [name for name in CASES if name.startswith("int8") and name.endswith(LITERT)],
    "uint8-int16": [n for n in CASES if n.startswith(("uint8", "int16")) and n.endswith(LITERT)],
    "micro": ["int8-lstm-tflite-micro"],
}


@pytest.mark.parametrize("family", COMPILED)
def test_a_share_compiled(family, tmp_path):
    def fill(net):
        chosen = []
        for name in COMPILED[family]:
            before = len(net.graph.operators)
            CASES[name][0](net)
            results = [y for operator in net.graph.operators[before:] for y in operator.outputs]
            shown = [y for y in results if y in net.graph.outputs]
            chosen += net.rng.permutation(shown)[: 1 if "lstm" in name else 2].tolist()
        net.keep_only(chosen)

    runtime = CASES[COMPILED[family][0]][1]
    assert differences(Net.of(fill, family), tmp_path, "compile", runtime) == []


def test_every_operator_has_a_case():
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    nets = (Net.of(fill, name) for name, (fill, runtime) in CASES.items() if runtime == LITERT)
    tested = {names[code.builtinCode] for net in nets for code in net.model.operatorCodes}
    builtins = {name for name in tflite.supported() if "custom" not in name}
    # One has a test of the file format, and draws have statistical tests.
    assert builtins - tested == {
        "DENSIFY",
        "RANDOM_UNIFORM",
        "RANDOM_STANDARD_NORMAL",
        "MULTINOMIAL",
    }


@pytest.mark.parametrize("radius", [0, 1, 2])
def test_local_response_windows_are_symmetric(radius, tmp_path):
    """LiteRT's reference kernel drops the last neighbour; its default kernel does not."""
    net = Net()
    table = options("LocalResponseNormalization", radius=radius, bias=2, alpha=0.3, beta=0.75)
    net.op("LOCAL_RESPONSE_NORMALIZATION", [net.input((1, 2, 3, 7))], table)
    wanted = litert(net, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    np.testing.assert_allclose(net.run(nnkiln.interpret(net.save(tmp_path))), wanted, atol=1e-5)


def test_int16_gelu_is_within_a_step(tmp_path):
    """LiteRT fills its table from the C library, whose erfc and tanh are not rounded correctly."""
    net = Net()
    for approximate in (False, True) * 3:
        x, out = quantized_cases.every_value(net, I16), quantized_cases.encoding(net, I16)
        net.op("GELU", [x], options("Gelu", approximate=approximate), **out)
    gaps = np.array(net.run(nnkiln.interpret(net.save(tmp_path))), int) - litert(net)
    assert abs(gaps).max() <= 1
    assert np.count_nonzero(gaps) < gaps.size / 100


def test_the_roundings_differ(tmp_path):
    net = Net.of(partial(quantized_cases.ties, dtype=I8, micro=False), "ties")
    runs = [net.run(nnkiln.interpret(net.save(tmp_path), rounding=r))[0] for r in (LITERT, MICRO)]
    names = [net.graph.tensors[index].name.split()[1] for index in net.graph.outputs]
    differing = {name for name, a, b in zip(names, *runs, strict=True) if (a != b).any()}
    assert differing == {"FULLY_CONNECTED"}


def test_reset_restarts_the_state(tmp_path):
    net = Net.of(control_cases.variables, "reset")
    recurrent_cases.integer_svdf(net)
    runner = nnkiln.interpret(net.save(tmp_path))
    first, carried_on = net.run(runner), net.run(runner)
    runner.reset()
    assert not np.array_equal(first[0][0], carried_on[0][0])
    np.testing.assert_equal(net.run(runner), first)
