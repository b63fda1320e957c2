"""What a caller sees of a runner, in both engines."""

import gc
import pickle
import re
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtime import handmade, models

import nnkiln
from nnkiln import NnkilnError
from nnkiln.frontends.detect import Source

X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)
ONES = {"x": np.ones(3, np.float32)}
STATE = {"state": {"h": "h_next"}}


def misaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def test_inputs_and_outputs_are_described(engine):
    runner = engine(models.dense(), input_shapes={}, dims=None)
    described = [
        (t.name, t.dtype, t.shape, t.scale, t.zero_point) for t in (*runner.inputs, *runner.outputs)
    ]
    assert described == [
        ("x", np.float32, (2, 4), None, None),
        ("y", np.float32, (2, 3), None, None),
    ]


def test_scale_and_zero_point_are_described(engine, monkeypatch):
    monkeypatch.setattr(Source, "load", lambda *_: handmade.model())
    runner = engine(models.from_text("() => () {}"))
    assert (runner.inputs[0].name, runner.inputs[0].scale) == (handmade.HOSTILE, None)
    assert (runner.inputs[1].scale, runner.inputs[1].zero_point) == (0.5, -1)
    assert (runner.outputs[0].scale, runner.outputs[0].zero_point) == (0.25, 3)
    with pytest.raises(NnkilnError, match=re.escape("quantise it: round(x / 0.5) - 1")):
        runner.run({handmade.HOSTILE: [1], "q": np.zeros(2, np.float32)})


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        misaligned,
        np.ma.array,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    ],
)
def test_any_layout_gives_the_same_result(engine, form):
    assert_allclose(engine(models.dense()).run({"x": form(X)})["y"], models.dense_result(X), 1e-5)


def test_the_caller_owns_the_outputs(engine):
    model = models.from_text(
        "(float[2,4] x) => (float[2,4] z, float[2,4] a, float[1] c) "
        "{ z = Identity(x) a = Identity(x) c = Identity(w) }",
        w=np.array([5], np.float32),
    )
    runner, x = engine(model), X.copy()
    first = runner.run({"x": x})
    assert list(first) == ["z", "a", "c"]
    first["z"] += 1
    first["c"] += 1
    second = runner.run({"x": 2 * x})
    assert_array_equal(x, X)
    assert_array_equal(first["a"], X)
    assert second["c"] == 5


def test_scalars_empty_tensors_and_no_inputs(engine):
    model = models.from_text(
        "(int8 n, float[0,2] e) => (int8 m, float[0,2] f) { m = Neg(n) f = Neg(e) }"
    )
    runner, empty = engine(model), np.zeros((0, 2), np.float32)
    for n in (3, np.int8(3), np.array(3, np.int8)):
        outputs = runner.run({"n": n, "e": empty})
        assert (outputs["m"].shape, outputs["m"].dtype, outputs["m"]) == ((), np.int8, -3)
        assert outputs["f"].shape == (0, 2)
    for n in (300, 1.5):
        with pytest.raises(NnkilnError, match="input 'n' is int8"):
            runner.run({"n": n, "e": empty})
    assert engine(model, constants={"n": 4, "e": empty}).run({})["m"] == -4


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X, "run takes a dict"),
        ({}, "input 'x' is missing\n  its inputs: 'x' is float32[2, 4]"),
        ({"x": X, "z": X}, "the model has no input 'z'"),
        (
            {"x": X.astype(float)},
            "but float64[2, 4] is given\n  convert it with .astype(np.float32)",
        ),
        ({"x": X.view(np.int32)}, "but int32[2, 4] is given"),
        ({"x": None}, "but object[] is given"),
        ({"x": [[1], [1, 2]]}, "what is given is no array"),
        ({"x": X.ravel()}, "give an array with 2 axes"),
        ({"x": X[:1]}, "--input-shape x=1,4"),
    ],
)
def test_wrong_inputs_are_refused(engine, inputs, message):
    with pytest.raises(NnkilnError, match=re.escape(message)):
        engine(models.dense()).run(inputs)


@pytest.mark.parametrize(
    ("wanted", "given", "hint"),
    [
        ((1, 3, 4, 5), (3, 4, 5), "add the batch axis"),
        ((1, 3, 4, 5), (1, 4, 5, 3), "channels first: use np.moveaxis(x, -1, 1)"),
        ((1, 4, 5, 3), (1, 3, 4, 5), "channels last: use np.moveaxis(x, 1, -1)"),
    ],
)
def test_common_mistakes_of_shape_are_named(wanted, given, hint):
    with pytest.raises(NnkilnError, match=re.escape(hint)):
        nnkiln.interpret(models.negations(["x"], wanted)).run({"x": np.zeros(given, np.float32)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": {}}, "there is no option 'input_shape'"),
        ({"input_shapes": (2, 4)}, "write it like {'x'"),
        ({"input_shapes": {"x": "2,4"}}, "write it like {'x'"),
        ({"input_shapes": {"x": (2.5, 4)}}, "write it like {'x'"),
        ({"input_shapes": {"z": (2, 4)}}, "the model has no such input"),
        ({"dims": {"n": (1, 2, 3)}}, "write it like {'seq'"),
        ({"signature": "main"}, "--signature is for TFLite models"),
    ],
)
def test_wrong_options_are_refused(engine, options, message):
    with pytest.raises(NnkilnError, match=re.escape(message)):
        engine(models.dense(), **options)


def test_wrong_arguments_of_compile_are_refused():
    with pytest.raises(NnkilnError, match="no target 'z80'"):
        nnkiln.compile(models.dense(), target="z80")
    with pytest.raises(NnkilnError, match="threads is 0"):
        nnkiln.compile(models.dense(), threads=0)
    with pytest.raises(NnkilnError, match=r"a path or an onnx\.ModelProto, not bytes"):
        nnkiln.compile(models.dense().SerializeToString())


def test_sizes_that_vary(engine):
    runner = engine(models.varying(), dims={"n": (1, 8)})
    assert (runner.inputs[0].shape, runner.inputs[0].max_shape) == (("n", 2), (8, 2))
    results = {}
    for n in (8, 1, 2, 3, 6):
        a = np.random.default_rng(n).integers(0, 2, (n, 2)).astype(np.float32)
        results[n] = a, runner.run({"a": a, "b": a})
    for a, outputs in results.values():
        assert_array_equal(outputs["sum"], 2 * a, strict=True)
        assert_array_equal(outputs["odd"], 2 * a[1:5:2], strict=True)
        assert_array_equal(outputs["found"], np.array(np.nonzero(a)), strict=True)
    for n, m, message in ((0, 0, "outside 1..8"), (9, 9, "--dim n=1..9"), (2, 3, "already 2")):
        with pytest.raises(NnkilnError, match=message):
            runner.run({"a": np.ones((n, 2), np.float32), "b": np.ones((m, 2), np.float32)})


def test_a_fault_is_an_error_and_the_runner_goes_on(engine):
    text = "(int64[1] i) => (float[1] y) { y = Gather(w, i) }"
    runner = engine(models.from_text(text, w=np.arange(3, dtype=np.float32)))
    with pytest.raises(NnkilnError, match="an index is out of range"):
        runner.run({"i": [3]})
    assert runner.run({"i": [2]})["y"] == 2


def test_state_is_kept_reset_saved_and_restored(engine):
    runner, other = (engine(models.accumulator(), **STATE) for _ in range(2))
    assert [runner.run(ONES)["y"][0] for _ in range(2)] == [2, 4]
    saved = runner.save_state()
    assert other.run(ONES)["y"][0] == 2
    runner.reset()
    assert runner.run(ONES)["y"][0] == 2
    other.restore_state(saved)
    assert other.run(ONES)["y"][0] == 6


def test_a_wrong_saved_state_is_refused_and_the_present_one_kept(engine):
    runner = engine(models.accumulator(), **STATE)
    saved = runner.save_state()
    runner.run(ONES)
    for wrong, message in (
        (engine(models.dense()).save_state(), "another model"),
        (engine(models.accumulator(gain=3), **STATE).save_state(), "another model"),
        (b"", "not a saved state"),
        (saved[:-1], "has 31 bytes, not 32"),
        (saved[:-1] + b"\1", "damaged"),
    ):
        with pytest.raises(NnkilnError, match=message):
            runner.restore_state(wrong)
    assert runner.run(ONES)["y"][0] == 4


def test_threads_that_share_a_runner_take_turns(engine):
    runner = engine(models.accumulator(), **STATE)
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: runner.run(ONES)["y"][0], range(400))
    assert sorted(totals) == list(range(2, 802, 2))


def test_the_gil_is_released_while_c_runs():
    text = "(float[99,99] x) => (float[99,99] y) { y = MatMul(x, x) }"
    runner = nnkiln.compile(models.from_text(text), target="generic")
    inputs, seen = {"x": np.ones((99, 99), np.float32)}, threading.Event()
    go = threading.Lock()
    go.acquire()
    other = threading.Thread(target=lambda: go.acquire() and seen.set())
    other.start()
    # With no switching by time, the other thread can run only where this one lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.release()
        released = any(runner.run(inputs) and seen.is_set() for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert released


def test_calls_leak_no_references():
    runner = nnkiln.compile(models.varying(), dims={"n": (1, 8)}, target="generic")
    right, wrong, long = (np.ones((n, 2), np.float32) for n in (2, 3, 9))
    watched = (right, wrong, long, runner.outputs[0].name)
    before = list(map(sys.getrefcount, watched))
    output = weakref.ref(runner.run({"a": right, "b": right})["sum"])
    for a, b in ((right, wrong), (long, long)):
        with suppress(NnkilnError):
            runner.run({"a": a, "b": b})
    del a, b
    gc.collect()
    assert output() is None
    assert list(map(sys.getrefcount, watched)) == before


def test_a_pickled_runner_carries_its_state(engine):
    runner = engine(models.accumulator(), **STATE)
    runner.run(ONES)
    copy = pickle.loads(pickle.dumps(runner))
    assert [each.run(ONES)["y"][0] for each in (copy, copy, runner)] == [4, 6, 4]


def test_float16_weights_halve_the_file_and_are_another_build(tmp_path):
    w = np.random.default_rng(0).standard_normal((128, 128), np.float32)
    model = models.from_text("(float[1,128] x) => (float[1,128] y) { y = MatMul(x, w) }", w=w)
    for weights in ("float32", "float16"):
        stored = w.astype(weights)
        runner = nnkiln.compile(model, weights=weights)
        assert_array_equal(runner.run({"x": np.eye(1, 128, dtype=np.float32)})["y"], stored[:1])
        *_, params = nnkiln.generate(model, tmp_path, weights=weights)
        assert 0 < params.stat().st_size - stored.nbytes < 2048
