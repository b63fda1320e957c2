"""Lengths that a model computes, from its sizes or from its data."""

import itertools

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import ENGINES, assert_close, check_model, parsed, reference

import nnkiln
from nnkiln import NnkilnError
from nnkiln.driver.options import Options
from nnkiln.ir.static import known_sizes

data = Data()


def stretching(scale):
    return parsed(f"""g (float[1, n] x) => (float[] y) <float[2] s = {{1, {scale}}}>
        {{ y = Resize<mode="linear">(x, "", s) }}""")


def test_a_scaled_length_is_rounded_as_float32_rounds(engine):
    """90 * 1.3 is just below 117 in float32. At 2 and 3 the length stays, and so does the data."""
    samples = [{"x": data(1, n)} for n in (1, 2, 3, 10, 89, 90, 128)]
    check_model(engine, stretching(1.3), samples, dims={"n": (1, 128)})


def test_floats_become_a_formula_only_where_it_holds_at_every_size():
    def length(scale, most):
        return nnkiln.interpret(stretching(scale), dims={"n": (1, most)}).outputs[0]

    assert length(1.3, 89).shape[1] == "((n * 13) / 10)"
    assert (length(1.3, 90).shape[1], length(1.3, 90).max_shape[1]) == ("y", 116)


def test_padding_to_whole_frames_gives_a_plain_formula():
    model = parsed("""
        g (float[n] x) => (float[] y) <float step = {5}, int64 five = {5}, int64[1] zero = {0},
                                       int64[2] frames = {-1, 5}> {
            n = Shape(x)
            real = Cast<to=1>(n)
            share = Div(real, step)
            up = Ceil(share)
            count = Cast<to=7>(up)
            whole = Mul(count, five)
            extra = Sub(whole, n)
            pads = Concat<axis=0>(zero, extra)
            padded = Pad(x, pads)
            y = Reshape(padded, frames)
        }""")
    (y,) = nnkiln.interpret(model, dims={"n": (1, 480_000)}).outputs
    assert (y.shape, y.max_shape) == (("((n + 4) / 5)", 5), (96_000, 5))


@pytest.mark.parametrize("length", [1, (1, 8)])
def test_a_range_from_an_offset_has_the_length_that_was_added(engine, length):
    model = parsed("""
        g (float[n] x, int64 p) => (int64[] y) <int64 one = {1}> {
            n = Size(x)
            end = Add(p, n)
            y = Range(p, end, one)
        }""")
    assert nnkiln.interpret(model, dims={"n": length}).outputs[0].shape in ((1,), ("n",))
    samples = [{"x": data(np.max(length)), "p": np.array(p)} for p in (0, -3, 2**40)]
    check_model(engine, model, samples, dims={"n": length})


def test_a_choice_between_huge_numbers_is_computed_in_64_bits(engine):
    model = parsed(f"""
        g (float[n] x) => (int64[] end, float[] y)
        <int64[1] three = {{3}}, int64[1] most = {{{2**63 - 1}}},
         int64[1] least = {{{-(2**63)}}}> {{
            n = Shape(x)
            is_long = Greater(n, three)
            end = Where(is_long, most, least)
            y = Slice(x, three, end)
        }}""")
    check_model(engine, model, [{"x": data(n)} for n in (3, 4, 9)], dims={"n": (1, 9)})
    assert known_sizes(Options.of(model, {"dims": {"n": (1, 9)}}).load().graph.outputs[0]) is None


def test_a_product_of_a_rising_and_a_falling_size():
    model = parsed("""g (float[n] x) => (float[] y) <int64[1] four = {4}> {
        n = Shape(x) times = Sub(four, n) y = Tile(x, times) }""")
    check_model("interpreter", model, [{"x": data(n)} for n in (1, 2, 4)], dims={"n": (1, 4)})


def test_unpadded_convolutions_take_a_range_that_starts_too_low(engine):
    model = parsed("""
        g (float[1, 1, h, w] x, float[1, 1, 3, 3] k) => (float[] y) {
            a = Conv<strides=[2, 1]>(x, k)
            b = Conv(a, k)
            y = Flatten(b)
        }""")
    dims, k = {"h": (1, 20), "w": (1, 20)}, data(1, 1, 3, 3)
    check_model(engine, model, [{"x": data(1, 1, h, 9), "k": k} for h in (7, 20)], dims=dims)
    with pytest.raises(NnkilnError, match="size is outside"):
        ENGINES[engine](model, dims=dims).run({"x": data(1, 1, 3, 3), "k": k})


def test_an_axis_that_is_1_at_run_time_broadcasts(engine):
    model = parsed("""
        g (float[a, b] x, float[c, d] y) => (float[] z) { s = Sub(x, y) z = Mul(s, x) }""")
    runner = ENGINES[engine](model, dims={"a": (1, 3), "c": (1, 3), "b": (0, 20), "d": (0, 20)})
    for a, c, b, d in itertools.product((1, 2, 3), (1, 3), (0, 1, 19), (0, 1, 19)):
        x, y = data(a, b), data(c, d)
        if all(1 in pair or pair[0] == pair[1] for pair in ((a, c), (b, d))):
            assert_close(runner.run({"x": x, "y": y})["z"], (x - y) * x)
        else:
            with pytest.raises(NnkilnError, match="size is outside"):
                runner.run({"x": x, "y": y})


@pytest.mark.parametrize("most", [12, 300], ids=["matrix", "convolution"])
def test_a_dft_of_a_length_that_varies(engine, most):
    model = parsed(
        """g (float[2, n, 2] x, float[2, n, 1] real) => (float[] y, float[] half, float[] back) {
            y = DFT(x)
            half = DFT<onesided=1>(real)
            back = DFT<inverse=1>(y)
        }""",
        20,
    )
    runner = ENGINES[engine](model, dims={"n": (1, most)})
    for n in (1, 2, 7, min(most, 128), min(most, 129), most - 1, most):
        x, real = data(2, n, 2), data(2, n, 1)
        got = runner.run({"x": x, "real": real})
        for name, wanted in (("y", np.fft.fft(x @ [1, 1j])), ("half", np.fft.rfft(real[..., 0]))):
            np.testing.assert_allclose(got[name] @ [1, 1j], wanted, atol=2e-4)
        np.testing.assert_allclose(got["back"], x, atol=2e-5)


def test_resizing_by_a_scale_that_varies(engine):
    model = parsed("""
        g (float[1, 1, h, w] x) => (float[] smooth, float[] fitted)
        <int64[2] wanted = {5, 7}> {
            smooth = Resize<mode="linear", antialias=1, axes=[2, 3]>(x, "", "", wanted)
            fitted = Resize<keep_aspect_ratio_policy="not_larger", mode="linear", axes=[2, 3]>(
                x, "", "", wanted)
        }""")
    samples = [{"x": data(1, 1, h, w)} for h, w in ((4, 4), (5, 7), (24, 9), (13, 24))]
    check_model(engine, model, samples, dims={"h": (4, 24), "w": (4, 24)})


COUNTED = """
    g (float[12] x) => (float[] y) <float zero = {0}, float low = {1}, float high = {3},
                                    int64 start = {0}, int64 one = {1}> {
        %s
        count = Cast<to=7>(total)
        steps = Range(start, count, one)
        y = Cast<to=1>(steps)
    }"""
SUM = "total = ReduceSum<keepdims=0>(terms)"
UNBOUNDED = parsed(COUNTED % f"terms = Abs(x) {SUM}")


@pytest.mark.parametrize(
    ("nodes", "bound"),
    [
        (f"mask = Greater(x, zero) terms = Cast<to=1>(mask) {SUM}", 12),
        (f"e = Exp(x) c = Ceil(e) terms = Clip(c, low, high) {SUM}", 36),
        ("s = Sigmoid(x) t = Mul(s, high) total = ReduceMax<keepdims=0>(t)", 3),
        ("a = ArgMax<keepdims=0>(x) total = Add(a, one)", 12),
    ],
)
def test_range_analysis_bounds_a_length(engine, nodes, bound):
    """A short vector is followed element by element, and any other as a whole."""
    model, varying = parsed(COUNTED % nodes), {"input_shapes": {"x": ["n"]}, "dims": {"n": (1, 12)}}
    for options in ({}, varying):
        assert nnkiln.interpret(model, **options).outputs[0].max_shape == (bound,)
    extremes = [np.full(12, x, np.float32) for x in (-30, 30)]
    check_model(engine, model, [{"x": x} for x in (data(12), *extremes)], **varying)


def test_max_length_bounds_what_nothing_else_does(engine):
    runner = ENGINES[engine](UNBOUNDED, max_length=24)
    assert runner.outputs[0].max_shape == (24,)
    with pytest.raises(NnkilnError, match="above max_length"):
        runner.run({"x": np.full(12, 2.1, np.float32)})
    assert runner.run({"x": np.full(12, 2, np.float32)})["y"].tolist() == [*range(24)]


def test_max_length_lowers_a_proved_bound(engine):
    model = parsed("g (bool[1000] x) => (int64[] y) { y = NonZero(x) }")
    runner = ENGINES[engine](model, max_length=3)
    assert runner.outputs[0].max_shape == (1, 3)
    assert runner.run({"x": np.arange(1000) % 400 == 1})["y"].tolist() == [[1, 401, 801]]
    with pytest.raises(NnkilnError, match="above max_length"):
        runner.run({"x": np.arange(1000) % 300 == 1})


def test_max_length_leaves_positions_and_sizes_alone(engine):
    model = parsed("""
        g (float[1, n] x, int64[1] p) => (float[] window, float[] wider)
        <int64[1] two = {2}, int64[1] axis = {1}, float[2] s = {1, 1.3}> {
            end = Add(p, two)
            window = Slice(x, p, end, axis)
            wider = Resize<mode="linear">(x, "", s)
        }""")
    assert nnkiln.interpret(model, dims={"n": (1, 100)}).outputs[0].max_shape == (1, 2)
    samples = [{"x": data(1, 90), "p": np.array([p])} for p in (0, 50, 89, 95, -7, -1, -200)]
    check_model(engine, model, samples, dims={"n": (1, 100)}, max_length=2)


def test_any_operator_takes_a_length_from_the_data(engine):
    model = parsed("""
        g (float[2, 3] x, int64[2] shape, int64[4] pads, int64[2] times, float[2] scales)
          => (float[] a, float[] b, float[] c, float[] d, float[] e) {
            a = Reshape(x, shape)
            b = Pad(x, pads)
            c = Tile(x, times)
            d = ConstantOfShape(times)
            e = Resize(x, "", scales)
        }""")
    cases = [
        ([3, 2], [0, 1, 2, 0], [1, 2], [1, 2]),
        ([-1, 1], [-1, 0, 3, -2], [3, 0], [2.5, 1]),
        ([0, -1], [0, 0, 0, 0], [2, 2], [0.5, 0.7]),
    ]
    names = ("shape", "pads", "times", "scales")
    samples = [{"x": data(2, 3), **dict(zip(names, map(np.array, x), strict=True))} for x in cases]
    samples = [sample | {"scales": sample["scales"].astype(np.float32)} for sample in samples]
    check_model(engine, model, samples, max_length=6)
    with pytest.raises(NnkilnError, match="size is outside"):
        ENGINES[engine](model, max_length=6).run(samples[0] | {"times": np.array([-1, -1])})


def test_assignment_through_a_mask(engine):
    model = parsed("""
        g (float[n, 3] x) => (float[] y) <float zero = {0}, int64[1] flat = {-1}> {
            mask = Less(x, zero)
            found = NonZero(mask)
            places = Transpose(found)
            old = GatherND(x, places)
            new = Exp(old)
            ones = Cast<to=7>(mask)
            row = Reshape(ones, flat)
            count = ReduceSum(row)
            updates = Expand(new, count)
            y = ScatterND(x, places, updates)
        }""")
    tables = [data(5, 3), np.float32([[1, -1, 1]]), np.ones((2, 3), np.float32), -abs(data(6, 3))]
    runner = ENGINES[engine](model, dims={"n": (1, 6)})
    for x in tables:
        assert_close(runner.run({"x": x})["y"], reference(model, {"x": x})["y"])


def refusal(model, **options):
    with pytest.raises(NnkilnError) as error:
        nnkiln.interpret(model, **options)
    return str(error.value)


def test_data_is_never_to_be_pinned():
    message = refusal(UNBOUNDED)
    assert "node 'steps' (Range)" in message and "--max-length N" in message
    by_data = (
        "g (float[2, 2] x) => (float[] y) { axes = ArgMax<keepdims=0>(x) y = Squeeze(x, axes) }"
    )
    assert "the data in 'x'" in refusal(parsed(by_data))
    assert "--constant" not in message + refusal(parsed(by_data))


def test_a_setting_may_be_pinned():
    model = parsed(
        'g (float[2] x, int64[1] "my axes") => (float[] y) { y = Unsqueeze(x, "my axes") }'
    )
    assert "--constant 'my axes=...'" in refusal(model)


@pytest.mark.parametrize("bound", [0, -1, 2.5, True, "9", 2**31])
def test_max_length_is_a_positive_integer(bound):
    assert "write it like 2000" in refusal(UNBOUNDED, max_length=bound)
