"""Histories slide through rings, whoever wrote them, and a block's work is steady."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from backend import harness
from onnx.numpy_helper import from_array
from passes.streaming.random_signals import offline
from passes.streaming.test_streaming import model

from nnkiln import api
from nnkiln.backend.plan.schedule import Launch
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8, I32
from nnkiln.ir.values import constant
from nnkiln.nn import windows
from nnkiln.passes.fast.sparsity import SparseMatMul

PAST, CHANNELS = 22, 4
STATE, BLOCK = (F32, (1, CHANNELS, PAST)), (F32, (1, CHANNELS, 3))
VARYING = (F32, (1, CHANNELS, "n"))


def dilated(window, dilation=PAST // 2, dtype=None):
    w = np.random.default_rng(0).integers(-9, 9, (3, CHANNELS, CHANNELS)).astype(window.dtype)
    y = windows.conv(
        windows.channels_last(window), constant(w), [1], [dilation], [(0, 0)], 1, dtype
    )
    return windows.channels_first(y)


def end(window, frames=PAST):
    return tensor.slice_axis(window, 2, -frames, None)


def plain(x, past):
    return dilated(window := tensor.concat([past, x], 2)), end(window)


def next_joined_anew(x, past):
    return plain(x, past)[0], tensor.concat([end(past, PAST - 3), x], 2)


def shift_register(x, past):
    return dilated(window := tensor.concat([end(past, PAST - 3), x], 2), 10), window


def queue(x, past):
    return x + tensor.narrow(past, 2, 0, 3), shift_register(x, past)[1]


def packed(x, past):
    y, first = plain(x, tensor.select(past, 0, 0))
    y, second = plain(y / 64, tensor.select(past, 0, 1))
    return y, tensor.stack([first, second])


def side_by_side(x, past):
    first = tensor.concat([tensor.narrow(past, 2, 0, 2), x], 2)
    second = tensor.concat([end(past, PAST - 2), dilated(first, 1)], 2)
    return dilated(second, 10), tensor.concat([end(first, 2), end(second, PAST - 2)], 2)


def assigned_in_turn(x, past):
    """As `past[layer] = ...` exports: the second layer reads what the first has scattered."""
    for layer in (0, 1):
        x, following = plain(x / 64, tensor.take(past, constant(layer), 0))
        past = tensor.scatter(past, constant([layer]), tensor.unsqueeze(following, 0))
    return x, past


def spectrogram(x, past):
    w = constant(np.arange(36, dtype=F32).reshape(3, 3, 2, 2))
    image = windows.channels_last(window := tensor.concat([past, x], 2))
    return windows.conv(image, w, [1, 1], [PAST // 2, 1], [(0, 0), (1, 1)]), end(window)


def activated(x, past):
    window = tensor.concat([past, x], 2)
    return dilated(window * tensor.maximum(window, 0)), end(window)


def integer(x, past):
    window = tensor.concat([past, x], 2)
    return dilated(window, 2 * PAST, I32), end(window, 4 * PAST)


def skewed(x, past):
    """It drops the newest frame, so it is no history."""
    window = tensor.concat([past, x], 2)
    return dilated(window), tensor.narrow(window, 2, 2, PAST)


def decayed(x, past):
    y, following = plain(x, past)
    return y, following / 2


def packed_and_read(x, past):
    y, following = packed(x, past)
    return y + tensor.reduce("add", past), following


CASES = [
    (plain, BLOCK, STATE, 1),
    (plain, VARYING, STATE, 1),
    (next_joined_anew, BLOCK, STATE, 1),
    (shift_register, BLOCK, STATE, 1),
    (queue, BLOCK, STATE, 1),
    (packed, VARYING, (F32, (2, *STATE[1])), 2),
    (side_by_side, BLOCK, STATE, 2),
    (spectrogram, (F32, (1, 2, 3, 5)), (F32, (1, 2, PAST, 5)), 1),
    (activated, VARYING, STATE, 1),
    (integer, (I8, (1, CHANNELS, "n")), (I8, (1, CHANNELS, 4 * PAST)), 1),
    (assigned_in_turn, BLOCK, (F32, (2, *STATE[1])), 2),
    (skewed, BLOCK, STATE, 0),
    (decayed, BLOCK, STATE, 0),
    (packed_and_read, BLOCK, (F32, (2, *STATE[1])), 0),
]


def by_hand(function, block, state):
    dims = {"n": (1, 30)} if "n" in block[1] else {}
    return harness.model_of(function, block, state, dims=dims, state={"x1": "1"})


def runs_of(block, count=25):
    random = np.random.default_rng(0)
    sizes = random.choice([1, 2, 5, 13, PAST, 30], count, p=[0.2, 0.2, 0.25, 0.25, 0.05, 0.05])
    shapes = ([n if size == "n" else size for size in block[1]] for n in sizes)
    return [[random.integers(-9, 9, shape).astype(block[0])] for shape in shapes]


@pytest.mark.parametrize(("function", "block", "state", "rings"), CASES)
def test_caches_written_by_hand(function, block, state, rings):
    source, runs = by_hand(function, block, state), runs_of(block)
    program, expected = harness.compiled(source, "generic"), harness.interpreted(source, runs)
    assert len(program.rings) == rings
    assert harness.differences(harness.interpreted(program.model, runs), expected) == {}
    if rings:
        assert harness.differences(harness.executed(program, runs), expected) == {}
        scratch = program.arena_bytes - sum(ring.size for ring in program.rings)
        assert block[1][2] == "n" or scratch < 64 * 6


@pytest.mark.parametrize(("function", "block", "state"), [case[:3] for case in CASES[8:10]])
def test_only_the_frames_under_the_taps_are_converted(function, block, state):
    graph = harness.compiled(by_hand(function, block, state), "avx512-vnni").model.graph
    (window,) = (node.results[0] for node in graph.nodes if isinstance(node.op, ops.Recall))
    computed = (node.results[0] for node in graph.nodes if isinstance(node.op, ops.Elementwise))
    assert window.type.size not in [value.type.size for value in computed]


def test_a_microcontroller_keeps_a_ring_only_for_a_dilated_window():
    def dense(x, past):
        return dilated(window := tensor.concat([past, x], 2), 1), end(window)

    rings = [harness.compiled(by_hand(f, BLOCK, STATE), "cortex-m4").rings for f in (plain, dense)]
    assert list(map(len, rings)) == [1, 0]


def test_a_saved_state_is_the_tensor_of_the_model():
    body = """window = Concat<axis=2>(past, x) y = Conv<dilations=[20]>(window, w3)
        next = Slice(window, {-40}, {2**62}, {2})"""
    proto = model(body, "float[1,2,3] x, float[1,2,40] past")
    proto.graph.output.add(name="next")
    runner, heir = (api.compile(proto, state={"past": "next"}, target="generic") for _ in range(2))
    assert runner.library.layout.description.states[0].offset < 0
    x = np.arange(2 * 63, dtype=F32).reshape(1, 2, 63)
    for at in range(0, 60, 3):
        runner.run({"x": x[..., at : at + 3]})
    assert runner.save_state()[20:] == x[..., 20:60].tobytes()
    heir.run({"x": x[..., :3]})
    heir.restore_state(runner.save_state())
    np.testing.assert_array_equal(*(each.run({"x": x[..., 60:]})["y"] for each in (runner, heir)))


def planned(body, block, inputs="float[1,2,time] x", target="avx2", **weights):
    proto = model(body, inputs)
    proto.graph.initializer.extend(from_array(x.astype(F32), name) for name, x in weights.items())
    options = Options.of(proto, {"stream": "time", "dims": {"time": block}, "target": target})
    return compile_program(options.open(), options)


def test_a_narrow_stream_has_its_vectors_along_time():
    program = planned(
        "h = Conv<pads=[60,0], dilations=[30]>(x, w3) y = Conv<pads=[3,0]>(h, w4)", 32
    )
    assert [ring.frame_bytes for ring in program.rings] == [4, 4]
    assert "f32x8_in_register(f32x8_load(" in program.code


def test_a_skip_shares_the_history_of_the_convolution_beside_it():
    program = planned("a = Conv(x, w3) h = Conv<pads=[9,9], dilations=[9]>(a, w3) y = Add(a, h)", 1)
    assert [state.initial.shape for state in program.model.states if state.initial.ndim] == [
        (1, 2, 2),
        (1, 18, 2),
    ]


@pytest.mark.parametrize(
    "padded",
    ['p = Pad<mode="reflect">(x, {0,0,800,0,0,0})', "z = Pad(x, {0,0,800,0,0,0}) p = Add(z, knob)"],
)
def test_a_history_that_starts_late_is_not_copied_once_it_has(padded):
    inputs = "float[1,2,time] x, float[1] knob"
    program = planned(f"{padded} y = Conv<dilations=[400]>(p, w3)", 1, inputs)
    always = (x for x in program.schedules[0].actions if isinstance(x, Launch))
    assert len(program.rings) == 1
    assert max(launch.work for launch in always) < 100


def test_a_stream_gets_no_kernel_whose_time_depends_on_the_data():
    taps, wide = np.ones((64, 64, 3)), "float[1,64,time] x"
    assert "winograd" not in planned("y = Conv<pads=[2,0]>(x, v)", 256, wide, v=taps).code
    body = "h = MatMul(x, u) r = Relu(h) y = MatMul(r, v)"
    dense = planned(
        body, 1, "float[time,8] x", "avx512", u=np.ones((8, 256)), v=np.ones((256, 256))
    )
    assert not any(isinstance(node.op, SparseMatMul) for node in dense.model.graph.nodes)


def test_a_large_block_runs_in_bands_that_leave_room_in_the_cache():
    body = "h = Conv(x, u) t = Tanh(h) y = Conv(t, v)"
    program = planned(body, 4096, target="avx512", u=np.ones((64, 2, 1)), v=np.ones((2, 64, 1)))
    assert program.arena_bytes < 4096 * 64 * 4 / 2


def blocks_in_place(dilation, block, folder):
    """The work of each block. The last kernel reads the input that it overwrites."""
    body = f"""h = Conv<pads=[{2 * dilation},0], dilations=[{dilation}]>(x, w3, b) t = Tanh(h)
        other = Gather<axis=1>(x, {{1,0}}) y = Add(t, other)"""
    proto, x = model(body), np.random.default_rng(0).standard_normal((1, 2, 600), F32)
    api.generate(proto, folder, stream="time", dims={"time": (1, 64)}, target="generic", embed=True)
    harness.output_of("gcc", "-O1", "-fsanitize-coverage=trace-pc", "-c", "net.c", cwd=folder)
    driver = Path(__file__).with_name("real_time.c")
    harness.output_of("gcc", f"-DBLOCK={block}", "-I.", driver, "net.o", "-lm", cwd=folder)
    given = " ".join(map(str, np.ravel(np.split(x, 600 // block, axis=2))))
    said = subprocess.run(folder / "a.out", input=given, capture_output=True, text=True, check=True)
    rows = np.loadtxt(said.stdout.splitlines())
    found = np.concatenate(rows[:, 1:].reshape(-1, 1, 2, block), axis=2)
    np.testing.assert_allclose(found, offline(proto, {"x": x}), atol=1e-5)
    return rows[:, 0]


def test_work_is_steady_and_free_of_dilation_and_may_be_in_place(tmp_path):
    near, far, farthest = (blocks_in_place(d, 3, tmp_path / str(d)) for d in (4, 100, 4096))
    assert max(near.max(), far.max(), farthest.max()) < 1.5 * np.median(near)
    assert np.median(far) == np.median(farthest)
