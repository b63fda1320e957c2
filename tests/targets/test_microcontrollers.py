"""Each microcontroller's code in QEMU, as gcc and clang build it with no warning allowed.

`make firmware` runs every build of every target. Otherwise each target gets a few of them.
"""

import itertools
import os

import numpy as np
import pytest
from backend import generator, harness, test_integers
from targets import emulated, networks

import nnkiln
from nnkiln import targets
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8, I16, I32, U8
from nnkiln.ir.values import apply, elementwise

TARGETS = ("cortex-m0", "cortex-m4", "cortex-m55", "rv32imc")
IS_THOROUGH = bool(os.environ.get("NNKILN_TESTS_ALL_FIRMWARE"))


def builds(*usual):
    every = itertools.product(("gcc", "clang"), ("-O0", "-Os", "-O2", "-O3"))
    chosen = itertools.product(TARGETS, every if IS_THOROUGH else usual)
    cases = [(seed, target, *build) for seed, (target, build) in enumerate(chosen)]
    return pytest.mark.parametrize(("seed", "target", "compiler", "level"), cases)


@pytest.fixture
def built_by(monkeypatch):
    """Makes the back end's own checks run on a board."""

    def choose(compiler, *flags):
        def executed(program, runs, _=None):
            board = emulated.strict_board(program.target, compiler, *flags)
            return emulated.results(emulated.runner_for(program, board), runs)

        monkeypatch.setattr(harness, "executed", executed)

    return choose


def faults(model, runs, target):
    found = harness.executed(harness.compiled(model, target), runs)
    return harness.differences(found, harness.interpreted(model, runs))


@builds(("gcc", "-O2"), ("clang", "-Os"))
def test_integer_products_are_exact(built_by, seed, target, compiler, level):
    built_by(compiler, level)
    count = 8 if IS_THOROUGH else 3
    assert test_integers.faults(range(300 + count * seed, 300 + count * (seed + 1)), target) == {}


@builds(("gcc", "-O0"), ("gcc", "-Os"), ("clang", "-O2"))
def test_floats_and_sizes_that_vary(built_by, seed, target, compiler, level):
    built_by(compiler, level)
    assert faults(*networks.mixed(), target) == {}


@builds(("gcc", "-O2"))
def test_random_graphs(built_by, seed, target, compiler, level):
    built_by(compiler, level)
    count = 8 if IS_THOROUGH else 2
    sketches = [generator.sketch(401 + count * seed + at) for at in range(count)]
    assert generator.faults_in_c(sketches, target, None) == {}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_nan_passes_through_heliums_comparisons_with_constants(built_by, compiler):
    def clamps(x):
        return [tensor.maximum(x, 0), tensor.clip(x, -1, 6), x < 0, x >= 2, elementwise("exp", x)]

    built_by(compiler)
    x = np.resize(np.array([np.nan, -3, 0, 7, 1], F32), 32)
    assert faults(harness.model_of(clamps, x), [[x]], "cortex-m55") == {}


@pytest.mark.parametrize("build", [("gcc", "-O2"), ("clang", "-O2"), None])
def test_maxima_of_four_bytes_and_a_high_word_with_an_addend(built_by, build):
    """With no build, it is the plain C that stands in for the DSP instructions on a desktop."""

    def layers(*images):
        pools = [apply(ops.Pool((2, 1), (1, 2), "max", (3, 2)), x) for x in images]
        high = elementwise("mul_high_word", images[0].astype(I32) << 20, 1234567) + 77
        return [*pools, pools[0].astype(I16) - 3, tensor.reduce("max", images[1], [1, 2]), high]

    if build:
        built_by(*build)
    x = np.random.default_rng(0).integers(-128, 128, (1, 7, 5, 12), I8)
    assert faults(harness.model_of(layers, x, x.view(U8)), [[x, x.view(U8)]], "cortex-m4") == {}


@pytest.mark.parametrize("in_vectors", [True, False])
def test_clang_scales_what_it_converts_to_floats(built_by, in_vectors):
    """With a partial vector, ours or clang's own, the 4 of 2^-4 is in a register too."""

    def scaled(q):
        return [tensor.pad((q.astype(I32) - 176).astype(F32) * 0.0625, (0, 2, 1), (0, 0, 0))]

    built_by("clang")
    model = harness.model_of(scaled, (U8, (2, 5, "n")), dims={"n": (1, 9)})
    runs = [[np.arange(10 * n, dtype=U8).reshape(2, 5, n)] for n in (9, 3)]
    helium = targets.find("cortex-m55")
    scalars = helium.with_isa(helium.name, vectors=helium.isa.vectors[1:])
    assert faults(model, runs, helium if in_vectors else scalars) == {}


def test_small_stack_frames_with_gcc_for_size(built_by):
    """One kernel of this model keeps a pointer where its caller has another."""
    built_by("gcc", "-Os")
    assert test_integers.faults([309], "cortex-m0") == {}


def test_helium_for_integers_only_still_runs_floats(built_by):
    built_by("gcc", "-mcpu=cortex-m55+nomve.fp")
    assert faults(*networks.mixed(), "cortex-m55") == {}


def test_a_build_without_helium_names_the_flags(built_by):
    built_by("gcc", "-mcpu=cortex-m4")
    with pytest.raises(nnkiln.NnkilnError, match="needs Helium: build it with -mcpu=cortex-m55"):
        faults(*networks.mixed(), "cortex-m55")


def test_the_cortex_m0_faults_on_an_unaligned_word():
    """So the other tests, whose tensors are aligned only to their elements, would show one."""
    x = np.ones(4, I8)
    program = harness.compiled(harness.model_of(lambda x: [x + x], x), "cortex-m0")
    runner = emulated.runner_for(program)
    source = runner.folder / "net.c"
    load = "(void)*(const volatile int *)(const void *)in_x0;\n    return (net_status)run_steps("
    source.write_text(source.read_text().replace("return (net_status)run_steps(", load))
    emulated.strict_emulator(program.target).build(runner.folder, program.target)
    with pytest.raises(nnkiln.NnkilnError, match="ended with status 1"):
        runner.run({"x0": x})
