"""Random draws: the generator, the distributions, and what a draw does and does not depend on."""

import itertools
import math
import subprocess
from functools import cache

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontends.onnx.models import parsed, reference
from frontends.tflite import nets

import nnkiln
from nnkiln import NnkilnError
from nnkiln.ir.scalars import FUNCTIONS

COUNT = 20_000
CHANCES = np.array([0.1, 0.0, 0.6, 0.3, 0.0], np.float32)
with np.errstate(divide="ignore"):
    FEEDS = {"x": np.full((4, COUNT // 4), 0.3, np.float32), "logits": np.log([CHANCES]) + 200}
DRAWS = f"""g (float[4, n] x, float[1, 5] logits) => (float[] uniform, double[] fine,
  float16[] coarse, float[] normal, float[] other, double[] wide, bool[] coin, int64[] choice,
  float[] dropped, bool[] kept) <float quarter = {{0.25}}, bool yes = {{1}}> {{
    uniform = RandomUniformLike<low=-2.0, high=3.0>(x)
    fine = RandomUniform<shape=[{COUNT}], dtype=11>()
    coarse = RandomUniformLike<dtype=10>(x)
    normal = RandomNormalLike<mean=1.0, scale=2.0>(x)
    other = RandomNormalLike(x)
    wide = RandomNormal<shape=[{COUNT}], dtype=11>()
    coin = Bernoulli<dtype=9>(x)
    choice = Multinomial<sample_size={COUNT}, dtype=7>(logits)
    dropped, kept = Dropout(x, quarter, yes) }}"""
DIMS = {"n": (1, COUNT // 4)}


@cache
def drawn():
    return nnkiln.interpret(parsed(DRAWS), dims=DIMS).run(FEEDS)


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def assert_uniform(x):
    """Kolmogorov and Smirnov's test, which right code fails for one seed in a thousand."""
    ranks = (np.arange(x.size) + 0.5) / x.size
    assert np.abs(np.sort(x, None) - ranks).max() < 1.95 / x.size**0.5


def assert_shares(x, chances):
    counts, expected = np.bincount(x.ravel(), minlength=len(chances)), x.size * np.array(chances)
    assert np.all(np.abs(counts - expected) <= 4 * expected**0.5)


def assert_unrelated(*series):
    for a, b in itertools.combinations(series, 2):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / a.size**0.5


def assert_same(got, want):
    for name in want:
        np.testing.assert_allclose(got[name], want[name], 0, 1e-5, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("key", "counter", "first_word"),
    [
        ((0, 0), (0, 0), 0x6B200159),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), 0x1CB996FC),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), 0xC4923A9C),
    ],
)
def test_the_known_answers_of_random123(key, counter, first_word):
    words = np.array([*key, *counter], np.uint32).view(np.int32)
    assert FUNCTIONS["threefry"].evaluate(*words).astype(np.uint32) == first_word


def test_the_distributions():
    y = drawn()
    for fractions in (y["uniform"] + 2) / 5, y["fine"], y["coarse"]:
        assert_uniform(fractions)
        assert 0 <= fractions.min() <= fractions.max() < 1
    for standard in (y["normal"] - 1) / 2, y["other"], y["wide"]:
        assert_uniform(normal_cdf(standard))
    assert np.any(y["fine"] != y["fine"].astype(np.float32))
    assert_shares(y["coin"], [0.7, 0.3])
    assert_shares(y["choice"], CHANCES)
    assert_shares(y["kept"], [0.25, 0.75])
    np.testing.assert_allclose(y["dropped"], y["kept"] * 0.3 / 0.75, 1e-6)


def test_types_shapes_and_means_are_those_of_onnxruntime():
    for name, want in reference(
        parsed(DRAWS.replace("<dtype=10>", "").replace("float16", "float")), FEEDS
    ).items():
        got = drawn()[name]
        assert got.shape == want.shape
        if name != "coarse":
            assert got.dtype == want.dtype
        if name != "coin":  # it runs the standard's function body, which has the test reversed
            assert abs(got.mean(dtype=float) - want.mean()) < 8 * want.std() / COUNT**0.5


def test_layers_neighbours_and_runs_are_unrelated():
    runner = nnkiln.interpret(parsed(DRAWS), dims=DIMS)
    first, second = (runner.run(FEEDS)["normal"] for _ in range(2))
    assert_unrelated(first, second, np.roll(first, 1), np.roll(first, 1, 0), drawn()["other"])


def test_the_c_draws_what_the_interpreter_does():
    ours = nnkiln.compile(parsed(DRAWS), dims=DIMS, target="avx2", threads=2)
    theirs = nnkiln.interpret(parsed(DRAWS), dims=DIMS)
    for feeds in FEEDS, FEEDS | {"x": FEEDS["x"][:, :19]}:
        assert_same(ours.run(feeds), theirs.run(feeds))
    theirs.restore_state(saved := ours.save_state())
    following = theirs.run(FEEDS)
    ours.reset()
    assert_same(ours.run(FEEDS), drawn())
    ours.restore_state(saved)
    assert_same(ours.run(FEEDS), following)


def test_layers_with_one_seed_draw_alike_and_layers_with_one_name_do_not():
    model = parsed("""g (float[2000] x) => (float[] a, float[] b, float[] c, float[] d, float[] e) {
        a = RandomUniformLike<seed=1.0>(x)
        b = RandomUniformLike<seed=1.0>(x)
        c = RandomUniformLike<seed=2.0>(x)
        [same] d = RandomUniformLike(x)
        [same] e = RandomUniformLike(x) }""")
    a, b, *others = nnkiln.interpret(model).run({"x": np.zeros(2000, np.float32)}).values()
    np.testing.assert_array_equal(a, b)
    assert_unrelated(a, *others)


LOOPS = """g (bool flag) => (float[] nested, float[] grown, int64[] tosses, float[] chosen)
  <int64 three = {3}, bool yes = {1}, float[1] one = {1}, float often = {0.9}, int64 zero = {0}> {
    nested = Loop(three, yes) <body = b (int64 i, bool c) => (bool d, float[] rows) {
        d = Identity(c)
        rows = Loop(three, yes) <body = b (int64 j, bool e) => (bool f, float[] row) {
            f = Identity(e)
            row = RandomUniform<shape=[4], seed=1.0>() }> }>
    grown = Loop(three, yes, one) <body = b (int64 i, bool c, float[] old)
      => (bool d, float[] new) {
        d = Identity(c)
        more = RandomUniformLike<seed=1.0>(old)
        new = Concat<axis=0>(old, more) }>
    tosses = Loop("", yes) <body = b (int64 i, bool c) => (bool d, int64 count) {
        u = RandomUniform<shape=[1]>()
        d = Less(u, often)
        count = Identity(i) }>
    chosen = If(flag) <then_branch = t () => (float[] p) { p = RandomUniform<shape=[4]>() },
        else_branch = e () => (float[] q) { q = RandomUniform<shape=[4]>() }> }"""


def test_each_trip_of_a_loop_draws_anew():
    model = parsed(LOOPS)
    ours, theirs = (
        nnkiln.compile(model, max_length=300, target="generic"),
        nnkiln.interpret(model, max_length=300),
    )
    runs = [ours.run({"flag": np.array(run % 2 == 0)}) for run in range(200)]
    for run, found in enumerate(runs[:2]):
        assert_same(found, theirs.run({"flag": np.array(run % 2 == 0)}))
        for name in "nested", "grown", "chosen":
            assert len(np.unique(found[name])) == found[name].size
    assert 7 < np.mean([found["tosses"].size for found in runs]) < 13


def test_each_trip_of_an_unrolled_loop_draws_anew():
    model = parsed(LOOPS)
    del model.graph.output[2:]
    grown = nnkiln.interpret(model).run({"flag": np.array(True)})["grown"]
    assert len(np.unique(grown)) == 8


def test_dropout_draws_only_in_training_mode():
    text = "g (float[64] x, float r, bool mode) => (float[] y) { y = Dropout(x, r, mode) }"
    runner, x = nnkiln.interpret(parsed(text)), np.ones(64, np.float32)
    for mode, values in (False, [1]), (True, [0, 2]):
        y = runner.run({"x": x, "r": np.float32(0.5), "mode": np.array(mode)})["y"]
        assert np.unique(y).tolist() == values
    plain = nnkiln.interpret(parsed("g (float[64] x) => (float[] y) { y = Identity(x) }"))
    pinned = nnkiln.interpret(parsed(text), constants={"mode": False})
    assert len(pinned.save_state()) == len(plain.save_state())


def test_integers_are_refused():
    with pytest.raises(NnkilnError, match="random numbers of the type int32"):
        nnkiln.interpret(parsed("g (int32[3] x) => (int32[] y) { y = RandomNormalLike(x) }"))


def test_the_operators_of_tflite(tmp_path):
    net, seeds = nets.Net(), schema.RandomOptionsT()
    seeds.seed, seeds.seed2 = 1, 2
    for table in None, seeds, seeds:
        net.op("RANDOM_UNIFORM", [[COUNT]], table, dtype=nets.F32)
    net.op("RANDOM_STANDARD_NORMAL", [[2, COUNT // 2]], dtype=nets.F32)
    net.op("MULTINOMIAL", [net.input((1, 5), data=FEEDS["logits"]), COUNT], dtype=nets.I64)
    wanted = nets.litert(net)[0]
    free, seeded, again, normal, choice = got = net.run(nnkiln.interpret(net.save(tmp_path)))[0]
    assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in wanted]
    np.testing.assert_array_equal(seeded, again)
    assert_unrelated(free, seeded, normal)
    assert_uniform(free)
    assert_uniform(normal_cdf(normal))
    assert_shares(choice, CHANCES)


NOISE = "g (float[40] x) => (float[40] y) { n = RandomNormalLike(x) y = Add(x, n) }"
SILENCE = {"x": np.zeros(40, np.float32)}


def test_a_seed_starts_the_draws_anew():
    runner = nnkiln.interpret(parsed(NOISE))
    unseeded, found = runner.run(SILENCE)["y"], []
    for seed in 0, 1, 2**32, 2**64 - 1, np.uint8(1):
        runner.seed(seed)
        found.append(runner.run(SILENCE)["y"].tobytes())
    assert (found[0], found[1], len(set(found))) == (unseeded.tobytes(), found[4], 4)
    for seed in -1, 2**64, 1.5, None:
        with pytest.raises(NnkilnError, match="is not a whole number from 0"):
            runner.seed(seed)
    with pytest.raises(NnkilnError, match="draws no random numbers"):
        nnkiln.interpret(parsed(NOISE.replace("RandomNormalLike", "Neg"))).seed(1)


SEEDING = """
#include <stdio.h>
#include "net.h"
static _Alignas(NET_ALIGN) unsigned char arena[NET_ARENA_BYTES];
int main(void) {
    float x[40] = {0}, y[40];
    net_model m;
    if (net_init(&m, NULL, 0, arena, sizeof arena) || net_run(&m, x, y)) return 1;
    net_seed(&m, 0xFEDCBA9876543210u);
    return net_run(&m, x, y) || !fwrite(y, sizeof y, 1, stdout);
}"""


def test_c_takes_a_seed_and_passes_its_self_test(tmp_path):
    nnkiln.generate(parsed(NOISE), tmp_path, target="generic", embed=True, self_test=True)
    (tmp_path / "main.c").write_text(SEEDING)
    for main in "net_self_test.c", "main.c":
        subprocess.run(
            ["cc", "-Wall", "-Wextra", "-Werror", "net.c", main, "-lm"], cwd=tmp_path, check=True
        )
        printed = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, check=True).stdout
    runner = nnkiln.interpret(parsed(NOISE))
    runner.seed(0xFEDCBA9876543210)
    assert_same({"y": np.frombuffer(printed, np.float32)}, runner.run(SILENCE))
