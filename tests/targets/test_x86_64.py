"""One file for every x86-64: it picks the best variant that it can run, and each is right."""

from dataclasses import replace

import numpy as np
import pytest
from backend import harness
from targets import emulated, networks

from nnkiln import NnkilnError
from nnkiln.ir.types import F32
from nnkiln.ir.values import constant

PRINT_VARIANT = """
#include <stdio.h>
#include "net.c"
int main(void) { return printf("%d", nk_pick_variant()) < 0; }
"""


@pytest.fixture(scope="module")
def mixed():
    model, runs = networks.mixed()
    return harness.with_variants(model), runs, harness.interpreted(model, runs)


def test_it_is_right_on_an_old_processor(mixed):
    program, runs, expected = mixed
    found = emulated.results(emulated.runner_for(program, emulated.old_x86("Nehalem")), runs)
    assert harness.differences(found, expected) == {}


def test_it_is_right_here(mixed):
    program, runs, expected = mixed
    emulated.old_x86("max", "clang")
    assert (
        harness.differences(harness.executed(program, runs, ("clang", *harness.C99)), expected)
        == {}
    )


def test_each_processor_gets_the_best_that_it_has(mixed, tmp_path):
    program, *_ = mixed
    emulated.need(missing=emulated.old_x86("max", "g++").missing())
    harness.write(program, tmp_path)
    (tmp_path / "main.cpp").write_text(PRINT_VARIANT)
    harness.output_of("g++", "-std=c++11", *harness.WARNINGS, "main.cpp", cwd=tmp_path)

    def picked(*emulator):
        return program.variants[int(harness.output_of(*emulator, tmp_path / "a.out"))].name

    for cpu in ("qemu64", "Nehalem", "SandyBridge", "Haswell,-fma", "Haswell,-xsave"):
        assert picked("qemu-x86_64", "-cpu", cpu) == "sse2", cpu
    assert picked("qemu-x86_64", "-cpu", "Haswell") == "avx2"
    runnable = (each.name for each in program.variants[:-1] if each.runs_here())
    assert picked() == next(runnable, "sse2")


@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        ("avx2", "SandyBridge"),
        ("avx2", "Haswell,-xsave"),
        ("avx512", "Haswell"),
        ("avx-vnni", "Haswell"),
    ],
)
def test_code_for_a_newer_processor_gives_a_status(target, cpu):
    model, runs = networks.mixed()
    runner = emulated.runner_for(harness.compiled(model, target), emulated.old_x86(cpu))
    with pytest.raises(NnkilnError, match="the processor lacks instructions"):
        emulated.results(runner, runs)


def test_only_dot_products_of_bytes_ask_for_vnni(mixed):
    w = constant(np.eye(32, dtype=F32) + 1)
    floats = harness.with_variants(harness.model_of(lambda x: [x @ w], (F32, (16, 32))), threads=2)
    assert [each.name for each in floats.variants] == ["avx512", "avx2", "sse2"]
    assert [each.name for each in mixed[0].variants] == ["avx512-vnni", "avx-vnni", "avx2", "sse2"]


@pytest.mark.parametrize("name", ["avx512-vnni", "avx-vnni", "avx2"])
def test_a_variant_has_the_very_code_of_its_own_target(mixed, name):
    (variant,) = (each for each in mixed[0].variants if each.name == name)
    own = harness.compiled(networks.mixed()[0], variant).code
    kernels = own[: own.index("NK_KERNEL int run_steps")]
    unprefixed = mixed[0].code.replace(f"{name.replace('-', '_')}_", "")
    assert " ".join(kernels.split()) in " ".join(unprefixed.split())


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx_vnni_has_no_instruction_of_avx512(compiler, tmp_path):
    """The two share a mnemonic. Only AVX-512's encoding starts with the byte 0x62."""
    emulated.old_x86("max", compiler)
    harness.write(harness.compiled(networks.mixed()[0], "avx-vnni"), tmp_path)
    harness.output_of(compiler, "-O2", *harness.C99, "-c", "net.c", cwd=tmp_path)
    listing = harness.output_of("objdump", "-dw", tmp_path / "net.o").decode()
    assert "vpdpbusd" in listing
    assert ":\t62 " not in listing


def test_avx_vnni_is_right_with_a_compiler_that_lacks_it(mixed):
    program = harness.compiled(networks.mixed()[0], "avx-vnni")
    older = replace(program, code=program.code.replace("avxvnniintrin.h", "missing.h"))
    assert harness.differences(harness.executed(older, mixed[1]), mixed[2]) == {}
