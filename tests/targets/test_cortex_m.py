"""What a microcontroller can afford: instructions, stack and flash."""

import re
import subprocess

import numpy as np
import pytest
from backend import harness
from targets import emulated, networks

from nnkiln import targets
from nnkiln.backend.plan.flash_price import weights_bytes
from nnkiln.driver import pipeline
from nnkiln.ir import ops
from nnkiln.ir.types import F32
from nnkiln.ir.values import constant, elementwise
from nnkiln.passes.options import CodeOptions
from nnkiln.toolchain.compilers import ZIG


@pytest.fixture(scope="module")
def residual():
    model, runs = networks.residual_int8()
    program = harness.compiled(model, "cortex-m4")
    runner = emulated.runner_for(program)
    faults = harness.differences(emulated.results(runner, runs), harness.interpreted(model, runs))
    return program, runner, faults


def test_a_residual_network_is_exact_and_lean(residual):
    program, runner, faults = residual
    macs = sum(step.macs for step in program.steps)
    assert faults == {}
    # One SMLAD makes two products, so a count below a half would be a broken counter.
    assert macs / 2 < runner.cost.instructions <= 2 * macs
    assert 0 < runner.cost.stack_bytes < 1024


def test_its_code_is_small_and_needs_no_library(residual):
    program, runner, _ = residual
    emulated.need(programs=["size", "nm"])
    build = (
        *ZIG,
        "cc",
        *program.target.toolchain.zig_flags,
        "-O2",
        "-g0",
        "-c",
        "net.c",
        "-o",
        "net.o",
    )
    subprocess.run(build, cwd=runner.folder, check=True)
    code, data, zeroed = harness.output_of("size", runner.folder / "net.o").split()[6:9]
    assert int(code) < 24 * 1024
    assert int(data) == int(zeroed) == 0
    needed = harness.output_of("nm", "-uj", runner.folder / "net.o").decode().split()
    assert [name for name in needed if not re.match("mem|__aeabi_", name)] == []


def test_weights_take_a_byte_each_and_serve_every_band_of_rows():
    model, _ = networks.residual_int8(25, (24, 24))
    program = harness.compiled(model, "cortex-m4")
    filters = [node.args[1].type for node in model.graph.nodes if isinstance(node.op, ops.Conv)]
    assert any(step.operation == "scroll" for step in program.steps)
    assert sum(step.macs > 0 for step in program.steps) == len(filters)
    # The rest is four words for each channel, and the padding of the first layer.
    assert program.weights_bytes < 1.15 * sum(w.size for w in filters)


def test_without_dsp_instructions_the_same_file_is_plain_c():
    model, runs = networks.residual_int8(6, (4, 8))
    found = harness.executed(harness.compiled(model, "cortex-m4"), runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


def test_loops_of_a_varying_length_build_under_the_sanitizers():
    model, runs = networks.mixed()
    found = harness.executed(harness.compiled(model, "cortex-m4"), runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


def test_the_cortex_m0_makes_wide_products_exactly_from_halves():
    ends = [0, 1, 0x7FFF, 0x8000, 0xFFFF, 0x10000, 0x7FFF0000, 0x7FFF8000, 0x7FFFFFFF]
    seeded = np.random.default_rng(0).integers(0, 2**31, 40)
    numbers = np.array([*ends, *seeded, *(~x for x in (*ends, *seeded))], np.int32)
    runs = [[numbers[:, None], numbers]]
    functions = ("mul_high", "mul_high_word")
    model = harness.model_of(lambda a, b: [elementwise(x, a, b) for x in functions], *runs[0])
    program = harness.compiled(model, "cortex-m0")
    found = harness.executed(program, runs, harness.SANITIZED)
    assert "(int64_t)a * b" not in program.code
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


def test_the_cortex_m0_multiplies_unsigned_bytes():
    model, runs = networks.residual_int8(8, (16,))
    program = harness.compiled(model, "cortex-m0")
    runner, products = emulated.runner_for(program), [x for x in program.steps if x.macs]
    assert {x.dtype.name for step in products for x in step.operands} == {"uint8"}
    assert not harness.differences(emulated.results(runner, runs), harness.interpreted(model, runs))
    assert runner.cost.instructions < 5 * sum(step.macs for step in products)


def test_speed_takes_winograd_only_where_it_is_worth_its_flash():
    model, _ = networks.residual_int8(8, (64,))
    priced, free = (
        pipeline.optimized(model, targets.find("cortex-m4"), options=CodeOptions(**choices))
        for choices in ({"optimize": "speed"}, {"optimize": "speed", "flash_price": 1e-3})
    )
    assert weights_bytes(priced.graph) < 1.1 * weights_bytes(model.graph)
    assert weights_bytes(free.graph) > 3 * weights_bytes(model.graph)


def test_a_tile_of_floats_fills_the_registers_of_the_fpu():
    w = constant(np.ones((64, 64), F32))
    program = harness.compiled(harness.model_of(lambda x: [x @ w], (F32, (256, 64))), "cortex-m4")
    (kernel,) = program.schedules[0].kernels
    tiling = kernel.nests[0].tiling
    assert 11 < tiling.rows * tiling.vectors < 32
