"""One source and one parameter file, for x86-64 and AArch64."""

import numpy as np
import pytest
from backend import harness
from needs import need
from targets import emulated, networks

from nnkiln import targets
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8, I32
from nnkiln.ir.values import apply, constant, matmul
from nnkiln.toolchain.emulators.emulator import ZIG_CC, Qemu

PRINT_VARIANT = """
#include <stdio.h>
#include "net.c"
int main(void) { return printf("%d", nk_pick_variant()) < 0; }
"""
FOR_ARM = ("-target", "aarch64-linux-musl", *harness.C99)


@pytest.fixture(scope="module")
def mixed():
    model, runs = networks.mixed()
    return harness.with_variants(model, "desktop"), runs, harness.interpreted(model, runs)


def on_arm(cpu):
    return Qemu(FOR_ARM, command=("qemu-aarch64", "-cpu", cpu))


def test_it_is_right_here(mixed):
    program, runs, expected = mixed
    assert program.target.runs_here()
    assert harness.differences(harness.executed(program, runs), expected) == {}


@pytest.mark.parametrize(("cpu", "variant"), [("cortex-a53", "neon"), ("max", "neon-dot")])
def test_it_is_right_on_arm_and_picks_the_best(mixed, cpu, variant):
    program, runs, expected = mixed
    runner = emulated.runner_for(program, on_arm(cpu))
    assert harness.differences(emulated.results(runner, runs), expected) == {}

    (runner.folder / "main.c").write_text(PRINT_VARIANT)
    like_the_emulators = ("-O2", "-g0")  # With other flags, zig builds its C library again.
    command = (*ZIG_CC, *FOR_ARM, *like_the_emulators, "main.c", "-o", "main")
    harness.output_of(*command, cwd=runner.folder)
    picked = harness.output_of(*on_arm(cpu).command, runner.folder / "main")
    assert program.variants[int(picked)].name == variant


@pytest.mark.parametrize("system", ["x86_64-macos", "aarch64-macos"])
def test_it_links_for_macos(system, tmp_path):
    need(missing=on_arm("max").missing())
    harness.write(harness.with_variants(networks.mixed()[0], "desktop", threads=2), tmp_path)
    flags = ("-target", system, "-O1", *harness.C99, "-shared")
    harness.output_of(*ZIG_CC, *flags, "net.c", "-o", "libnet.dylib", cwd=tmp_path)
    library = (tmp_path / "libnet.dylib").read_bytes()
    assert library.startswith(b"\xcf\xfa\xed\xfe")
    assert b"_net_start_threads" in library


def test_an_old_clang_needs_no_flag_for_the_dot_product(mixed, tmp_path):
    need(programs=["clang"], missing=on_arm("max").missing())
    harness.write(mixed[0], tmp_path)
    searched = (
        harness.output_of(*ZIG_CC, *FOR_ARM[:2], "-M", "net.c", cwd=tmp_path).decode().split()
    )
    folders = {x.partition("-musl/")[0] + "-musl": None for x in searched if "-musl/" in x}
    includes = (f"-idirafter{x}" for x in sorted(folders))
    command = ("clang", "--target=aarch64-linux-musl", "-nostdlibinc", *includes, *harness.C99)
    assert b"sdot" in harness.output_of(*command, "-O1", "-S", "net.c", "-o-", cwd=tmp_path)


def test_another_architecture_is_refused(mixed, tmp_path):
    need(programs=["arm-none-eabi-gcc"])
    harness.write(mixed[0], tmp_path)
    with pytest.raises(AssertionError, match="only for x86_64 and aarch64"):
        harness.output_of("arm-none-eabi-gcc", "-E", "net.c", cwd=tmp_path)


@pytest.mark.parametrize(("architecture", "best"), [("x86_64", "desktop"), ("aarch64", "neon")])
def test_the_variant_for_a_plain_processor(monkeypatch, architecture, best):
    monkeypatch.setattr(
        targets.description, "host", lambda: targets.host.Host(architecture, "", set())
    )
    assert targets.find("desktop").runs_here()
    assert targets.find("desktop").picked_here().name == best


def layers(fill):
    """A batch norm folds into the convolution, so each variant's passes make new weights."""
    random = np.random.default_rng(0)
    w, scale, dense = (
        constant(fill(random, x).astype(F32)) for x in ((1, 1, 48, 96), 96, (96, 64))
    )

    def network(x):
        return [tensor.maximum(apply(ops.Conv((1, 1), (1, 1)), x, w) * scale, 0) @ dense]

    return harness.model_of(network, (F32, (1, 12, 12, 48)))


def trained(random, shape):
    return random.normal(size=shape)


@pytest.mark.parametrize("target", ["x86-64", "desktop"])
def test_variants_share_float_weights(target):
    model = layers(trained)
    program = harness.with_variants(model, target)
    assert len(program.schedules) > 1
    assert program.weights_bytes == (48 * 96 + 96 * 64) * 4
    runs = [[np.random.default_rng(1).normal(size=(1, 12, 12, 48)).astype(F32)]]
    expected = harness.interpreted(model, runs)
    emulators = [emulated.old_x86("Haswell"), *[on_arm("max")] * (target == "desktop")]
    assert harness.differences(harness.executed(program, runs), expected) == {}
    for emulator in emulators:
        found = emulated.results(emulated.runner_for(program, emulator), runs)
        assert harness.differences(found, expected) == {}


def test_dot_products_of_four_bytes_share_their_weights():
    w = constant(np.random.default_rng(0).integers(-128, 128, (64, 96), I8))
    model = harness.model_of(lambda x: [matmul(x, w, I32)], (I8, (48, 64)))
    program = harness.with_variants(model, "desktop")
    assert len(program.schedules) == 5
    assert sum(block.size >= 64 * 96 for block in program.blocks) == 2


def test_sharing_does_not_depend_on_the_values_of_the_weights():
    def twins(fill):
        a, b = (constant(fill(np.random.default_rng(x), (32, 32)).astype(F32)) for x in (1, 2))
        model = harness.model_of(lambda x: [x @ a * x @ b], (F32, (32, 32)))
        return harness.with_variants(model, "desktop").code

    assert twins(trained) == twins(lambda random, shape: np.ones(shape))


@pytest.mark.parametrize(("rows", "columns", "is_shared"), [(1, 512, True), (4, 128, False)])
def test_a_layout_is_shared_only_where_it_costs_little(rows, columns, is_shared):
    """One row waits for its weights anyway. Four rows fill AVX2's registers with 24 columns."""
    w = constant(trained(np.random.default_rng(0), (384, columns)).astype(F32))
    model = harness.model_of(lambda x: [x @ w], (F32, (rows, 384)))
    assert (len(harness.with_variants(model, "desktop").blocks) == 1) == is_shared
