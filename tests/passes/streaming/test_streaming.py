"""Streamed models against onnxruntime's runs of the whole signal."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from passes.streaming import random_signals
from passes.streaming.random_signals import assert_streams, offline

from nnkiln import NnkilnError, api

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w3": RANDOM.normal(size=(2, 2, 3)) / 2,
    "w4": RANDOM.normal(size=(2, 2, 4)) / 2,
    "b": RANDOM.normal(size=2),
    "gates": RANDOM.normal(size=(1, 6, 2)),
    "both": RANDOM.normal(size=(2, 6, 2)),
    "hann": np.hanning(9)[:8],
    "table": RANDOM.normal(size=(5, 2)),
}


def model(body, inputs="float[1,2,time] x"):
    """In the body, `{1,2}` is a vector and `{{1}}` a scalar; with a point, of floats."""
    constants = {}

    def named(match):
        array = np.array(eval(f"[{match[2]}]"))
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        constants[name := f"c{len(constants)}"] = array[0] if len(match[1]) > 1 else array
        return name

    body = re.sub(r"(\{+)([-\d.,* ]+)\}\}?", named, body)
    head = f'<ir_version: 9, opset_import: ["": 19]> model ({inputs}) => (float[] y)'
    proto = parser.parse_model(f"{head} {{ {body} }}")
    constants |= {name: x.astype(np.float32) for name, x in WEIGHTS.items() if name in body}
    proto.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    return proto


def signal(length=192):
    return {"x": np.random.default_rng(1).standard_normal((1, 2, length), np.float32)}


stream = partial(api.interpret, stream="time", dims={"time": (1, 512)})

LENGTH = "n = Shape<start=2>(x) count = Squeeze(n)"
STEPS = "steps = Transpose<perm=[2,0,1]>(x)"

# Each with its hop, its delay and its receptive field.
CASES = {
    "causal": ("y = Conv<pads=[8,0], dilations=[4]>(x, w3, b)", 1, 0, 9),
    "centred": (
        "h = Conv<pads=[1,1]>(x, w3, b) y = Conv<pads=[2,2], dilations=[2]>(h, w3)",
        1,
        3,
        7,
    ),
    "same": ('y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w4)', 2, 1, 4),
    "unpadded": ("h = Conv(x, w3, b) y = Conv(h, w4)", 1, 5, 6),
    "chomped": ("h = Conv<pads=[2,2]>(x, w3) y = Slice(h, {0}, {-2}, {2})", 1, 0, 3),
    "padded once": ("p = Pad(x, {0,0,5,0,0,0}) h = Conv(p, w3, b) y = Conv(h, w4)", 1, 0, 6),
    "padded too much": ("y = Conv<pads=[7,0]>(x, w3, b)", 1, 0, 3),
    "reflected": (
        'p = Pad<mode="reflect">(x, {0,0,2,0,0,2}) y = Conv<dilations=[2]>(p, w3)',
        1,
        2,
        5,
    ),
    "junk of NaN": ("h = Conv(x, w3) r = Div(h, h) y = Conv<pads=[2,0]>(r, w3)", 1, 2, 5),
    "transposed": ("y = ConvTranspose<strides=[2], pads=[1,1]>(x, w4, b)", 1, 1, 2),
    "cropped to fit": (
        """h = Conv(x, w4) n = Shape<start=2>(h) start = Neg(n)
        tail = Slice(x, start, {2**62}, {2}) y = Add(h, tail)""",
        *(1, 3, 4),
    ),
    "pre-emphasis": (
        """first = Slice(x, {0}, {1}, {2}) now = Slice(x, {1}, {2**62}, {2})
        last = Slice(x, {0}, {-1}, {2}) change = Sub(now, last)
        y = Concat<axis=2>(first, change)""",
        *(1, 0, 2),
    ),
    "less an early frame": ("first = Gather<axis=2>(x, {3}) y = Sub(x, first)", 1, 3, math.inf),
    "nearest by 3": ('y = Resize(x, "", {1.,1.,3.})', 1, 0, 1),
    "linear by 3": ('y = Resize<mode="linear">(x, "", {1.,1.,3.})', 1, 2, 2),
    "cubic": ('i = Unsqueeze(x, {0}) y = Resize<mode="cubic">(i, "", {1.,1.,1.,2.})', 1, 3, 4),
    "resized to a skip": (
        """h = Conv<strides=[2], pads=[2,0]>(x, w4) s = Shape(x)
        u = Resize(h, "", "", s) y = Add(u, x)""",
        *(2, 0, 4),
    ),
    "interpolated by hand": (  # as torch.export writes a linear upsampling
        f"""{LENGTH} more = Mul(count, {{{{2}}}}) i = Range({{{{0}}}}, more, {{{{1}}}})
        f = Cast<to=1>(i) half = Mul(f, {{0.5}}) at = Cast<to=7>(half) floor = Cast<to=1>(at)
        next = Add(at, {{1}}) end = Sub(n, {{1}}) above = Min(next, end) share = Sub(half, floor)
        low = Gather<axis=2>(x, at) high = Gather<axis=2>(x, above) rise = Sub(high, low)
        part = Mul(rise, share) y = Add(low, part)""",
        *(1, 2, 2),
    ),
    "running mean": (
        f"""{LENGTH} i = Range({{{{0}}}}, count, {{{{1}}}}) f = Cast<to=1>(i)
        so_far = Add(f, {{1.}})
        h = Conv<pads=[1,1]>(x, w3, b) sums = CumSum(h, {{{{2}}}}) y = Div(sums, so_far)""",
        *(1, 1, math.inf),
    ),
    "recurrent after a delay": (
        """h = Conv(x, w4, b) steps = Transpose<perm=[2,0,1]>(h)
        y = GRU<hidden_size=2>(steps, gates, gates)""",
        *(1, 3, math.inf),
    ),
    "recurrent across channels": (
        """rows = Transpose<perm=[1,2,0]>(x) wide = Tile(rows, {1,1,2})
        y = GRU<hidden_size=2, direction="bidirectional">(wide, both, both)""",
        *(1, 0, 1),
    ),
    "centred stft": (
        """p = Pad<mode="reflect">(x, {0,0,4,0,0,4}) s = Transpose<perm=[1,2,0]>(p)
        y = STFT(s, {{2}}, hann)""",
        *(2, 2, 8),
    ),
    "overlap-add by scatter": (  # as torch.export writes istft
        f"""{LENGTH} starts = Range({{{{0}}}}, count, {{{{1}}}}) column = Unsqueeze(starts, {{1}})
        grid = Add(column, {{0,1}}) places = Reshape(grid, {{-1,1}}) longer = Add(n, {{1}})
        zeros = ConstantOfShape(longer) frames = Transpose<perm=[0,2,1]>(x)
        terms = Reshape(frames, {{-1}}) y = ScatterND<reduction="add">(zeros, places, terms)""",
        *(1, 0, 2),
    ),
    "pixel shuffle": ("t = Transpose<perm=[0,2,1]>(x) y = Reshape(t, {1,1,-1})", 1, 0, 1),
    "patches": ("h = Conv<pads=[1,1]>(x, w3) y = Reshape(h, {1,2,-1,4})", 4, 1, 6),
    "branch on the length": (
        f"""{LENGTH} rest = Mod(count, {{{{2}}}}) even = Equal(rest, {{{{0}}}})
        h = If(even) <then_branch = a () => (float[] p) {{ p = Relu(x) }},
                      else_branch = b () => (float[] q) {{ q = Neg(x) }}>
        y = Conv<strides=[2], pads=[2,0]>(h, w4)""",
        *(2, 0, 4),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_blocks_join_to_the_offline_output(name):
    body, *timing = CASES[name]
    runner = stream(proto := model(body))
    assert [runner.hop, runner.outputs[0].delay, runner.receptive_field] == timing
    assert_streams(runner, signal(), offline(proto, signal()))


@pytest.mark.parametrize("seed", range(16))
def test_random_models_in_the_interpreter(seed):
    random_signals.check(seed, api.interpret)


@pytest.mark.parametrize("seed", range(24, 27))
def test_random_models_in_c(seed):
    random_signals.check(seed, api.compile)


def test_interpolation_is_as_fine_after_a_day():
    for name in ("linear by 3", "interpolated by hand"):
        runner = stream(model(CASES[name][0]))
        runner.run(signal())
        early = runner.run(signal())["y"]
        (clock,) = (state for state in runner._states if state.dtype == np.int64)
        clock += 48_000 * 86_400
        np.testing.assert_array_equal(runner.run(signal())["y"], early)


def test_knobs_are_read_at_each_block(engine):
    proto = model(
        "h = Conv<pads=[2,0]>(x, w3) y = Mul(h, gain)", "float[1,2,time] x, float[1] gain"
    )
    runner, (x,) = engine(proto, stream="time", dims={"time": 96}), signal().values()
    blocks = zip(np.split(x, 2, axis=2), np.float32([[1], [3]]), strict=True)
    found = np.concatenate([runner.run({"x": a, "gain": g})["y"] for a, g in blocks], axis=2)
    expected = offline(proto, {"x": x, "gain": np.float32([1])}) * np.repeat([1, 3], 96)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_inputs_at_two_rates():
    body = 'u = Resize(slow, "", {1.,1.,4.}) y = Add(x, u)'
    proto = model(body, "float[1,2,time] x, float[1,2,frames] slow")
    runner = stream(proto, input_shapes={"slow": (1, 2, "time//4")})
    inputs = signal() | {"slow": signal(48)["x"]}
    halves = ({name: np.split(x, 2, axis=2)[at] for name, x in inputs.items()} for at in (0, 1))
    found = np.concatenate([runner.run(half)["y"] for half in halves], axis=2)
    assert runner.hop == 4
    np.testing.assert_array_equal(found, offline(proto, inputs))


def test_a_model_that_takes_only_odd_lengths():
    proto = model(
        "h = Conv<strides=[2]>(x, w3) u = ConvTranspose<strides=[2]>(h, w3) y = Add(x, u)"
    )
    assert_streams(stream(proto), signal(191), offline(proto, signal(191)))


def test_noise_is_new_in_each_block_and_follows_the_seed(engine):
    proto = model("n = RandomNormalLike(x) y = Conv<pads=[2,0]>(n, w3)")
    runner, results = engine(proto, stream="time", dims={"time": 4}), []
    for seed in (1, 1, 2):
        runner.reset()
        runner.seed(seed)
        results.append([runner.run(signal(4))["y"].tolist() for _ in range(3)])
    assert results[0] == results[1] != results[2]
    assert results[0][1] != results[0][2]


def test_noise_is_the_same_for_readers_at_different_delays():
    body = """n = RandomUniformLike(x) h = Conv<pads=[1,1]>(x, w3) late = Add(h, n)
        again = Sub(late, h) y = Sub(again, n)"""
    runner = stream(model(body))
    assert np.abs(random_signals.streamed(runner, signal())).max() < 1e-5


def test_a_state_of_the_model_starts_the_stream():
    body = """h = Conv<pads=[1,1]>(x, w3) steps = Transpose<perm=[2,0,1]>(h)
        y, last = GRU<hidden_size=2>(steps, gates, gates, "", "", first)"""
    proto = model(body, "float[1,2,time] x, float[1,1,2] first")
    proto.graph.output.add(name="last")
    with pytest.raises(NnkilnError, match=r"its last state.*\n.*--state"):
        stream(proto)
    options = {"stream": "time", "dims": {"time": 4}, "state": {"first": "last"}}
    expected = offline(proto, signal() | {"first": np.zeros((1, 1, 2), np.float32)})
    assert_streams(api.interpret(proto, **options), signal(), expected, hops=[4])
    assert [x.skipped for x in api.verify(proto, **options, target="generic")] == [None, None]


def test_a_receptive_field_of_seconds():
    runner = stream(model("y = Conv<dilations=[100000]>(x, w3)"))
    assert (runner.outputs[0].delay, runner.receptive_field) == (200_000, 200_001)


def test_an_index_is_checked_in_each_block(engine):
    proto = model("y = Gather(table, tokens)", "int64[time] tokens")
    runner = engine(proto, stream="time", dims={"time": 2})
    np.testing.assert_allclose(runner.run({"tokens": [4, -5]})["y"], WEIGHTS["table"][[4, 0]])
    with pytest.raises(NnkilnError, match="index is out of range"):
        runner.run({"tokens": [0, 5]})


REFUSED = {
    "[norm] y = InstanceNormalization(x, b, b)": r"'norm' \(InstanceN.*\n.*running sum",
    "[soft] y = Softmax(x)": r"'soft' \(Softmax\) cannot be streamed.*\n.*over channels",
    f'{STEPS} [two] y = GRU<hidden_size=2, direction="bidirectional">(steps, both, both)': (
        r"'two' \(GRU\).*backwards.*\n.*only runs forwards"
    ),
    f"{STEPS} [last] all, y = GRU<hidden_size=2>(steps, gates, gates)": "'last'.*end of the signal",
    "t = Transpose<perm=[0,2,1]>(x) [scores] y = MatMul(t, x)": "'scores'.*attention",
    '[ring] y = Pad<mode="wrap">(x, {0,0,1,0,0,0})': "'ring'.*end of the signal",
    """flat = Reshape(x, {-1}) [cut] h = Slice(flat, {0}, {-2})
    y = Reshape(h, {1,2,-1})""": "'cut'.*whole signal",
    """p = Conv<pads=[2,1], strides=[1]>(x, w3) [mixed] rows = Reshape(p, {-1,2}) s = Softmax(rows)
    h = Reshape(s, {1,2,-1}) y = Conv<strides=[2]>(h, w3)""": "'mixed'.*whole signal",
    "[twice] y = Concat<axis=2>(x, x)": "'twice'.*end of the signal",
    "[flip] y = Slice(x, {-1}, {-2**62}, {2}, {-1})": "'flip'.*backwards",
    """[up] y = Resize<mode="linear", coordinate_transformation_mode="align_corners">
    (x, "", {1.,1.,2.})""": (r"'up' \(Resize\).*\n.*align_corners"),
    f"{LENGTH} f = Cast<to=1>(n) [scale] y = Div(x, f)": "'scale'.*length of the whole signal",
    f"{LENGTH} h = Div(n, {{2}}) [half] y = Slice(x, {{0}}, h, {{2}})": "'half'.*length",
    "[one] p = Softmax(x) [other] q = ReduceMax(x, {2}) y = Add(p, q)": "'one'.*\n.*'other'",
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_needs_the_whole_signal_is_refused_by_name(body):
    with pytest.raises(NnkilnError, match=REFUSED[body]):
        stream(model(body))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {}}, r"has no size\n.*hop is 2.*\n.*--dim time=128"),
        ({"dims": {"time": 3}}, "no whole number of hops"),
        ({"stream": "tiem"}, "--stream names 'tiem'.*\n.*'time'"),
        ({"stream": 1}, "write it like 'time'"),
        (
            {"input_shapes": {"x": ("n", 2, "time")}, "dims": {"n": (1, 2), "time": 2}},
            "fix the other",
        ),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(NnkilnError, match=message):
        stream(model(CASES["same"][0]), **options)


def test_a_block_is_whole_hops_and_reset_forgets(engine):
    runner = engine(model(CASES["same"][0]), stream="time", dims={"time": (1, 9)})
    first = runner.run(signal(8))["y"]
    saved = runner.save_state()
    with pytest.raises(NnkilnError, match="makes 'time' 3, but the hop is 2"):
        runner.run(signal(3))
    assert runner.save_state() == saved
    assert not np.array_equal(runner.run(signal(8))["y"], first)
    runner.reset()
    np.testing.assert_array_equal(runner.run(signal(8))["y"], first)


def test_the_commands_report_the_timing(nnkiln):
    onnx.save(model(CASES["same"][0]), "same.onnx")
    said = nnkiln(
        "compile same.onnx --stream time --dim time=2..64 --target generic -o out --self-test"
    )
    assert "stream: hop 2; receptive field 4; delay 1 for 'y'" in said
    assert "hop 2; receptive field 4; delay 1 for 'y'" in nnkiln("inspect out/net.params")
    macros = dict(re.findall(r"#define NET_(\w+) (\S+)", Path("out/net.h").read_text()))
    names = ("HOP", "RECEPTIVE_FIELD", "OUTPUT0_DELAY", "OUTPUT0_TIME_AXIS")
    assert [macros[name] for name in names] == ["2", "(4)", "1", "2"]
