"""One file builds with the compilers of Windows, and gives the same results there."""

import json
import re
from functools import cache

import numpy as np
import pytest
from backend import harness
from needs import need
from runtime import models
from targets import emulated, networks, windows

import nnkiln
from nnkiln import targets
from nnkiln.backend.c import dialect
from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.c.helpers.library import library
from nnkiln.backend.package import embedding
from nnkiln.backend.package.templating import template
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8
from nnkiln.ir.values import apply, constant, elementwise

BUILDERS = pytest.mark.parametrize(
    "builder", [windows.mingw, windows.clang_cl, windows.without_extensions]
)


@cache
def everything():
    """Floats, int8 and a state, large enough for threads, and two runs."""
    random = np.random.default_rng(0)
    w = constant(random.normal(0, 0.1, (3, 3, 16, 32)).astype(F32))

    def network(x, image, total):
        y = tensor.maximum(apply(ops.Conv((1, 1), (1, 1)), x, w), 0)
        lowest = tensor.narrow(apply(ops.ArgSort(), y.reshape([-1])), 0, 0, 5)
        results = {"y": y, "lowest": lowest, "labels": networks.residual_layers(image, [16])}
        return results | {"sum": total + tensor.mean(elementwise("tanh", y), [0, 1, 2])}

    runs = [
        [
            random.normal(size=(1, 34, 34, 16)).astype(F32),
            random.integers(-128, 128, (1, 8, 8, 3), I8),
        ]
        for _ in range(2)
    ]
    model = harness.model_of(network, *runs[0], (F32, (32,)), state={"x2": "sum"})
    return model, runs, harness.interpreted(model, runs)


@cache
def program(target):
    model = everything()[0]
    if target == "desktop":
        return harness.with_variants(model, target, threads=2)
    return harness.compiled(model, target, threads=2)


@pytest.mark.parametrize(
    ("builder", "target"),
    [
        (windows.mingw, "desktop"),
        (windows.clang_cl, "desktop"),
        (windows.without_extensions, "avx2"),
        (windows.without_extensions, harness.SSE2),
    ],
)
def test_results_are_those_of_the_interpreter(builder, target):
    if not targets.find("avx2").runs_here():
        pytest.skip("the programs are built for AVX2")
    _, runs, expected = everything()
    assert "nk_parallel_for" in program(target).code
    runner = emulated.runner_for(program(target), windows.Wine(builder=builder))
    assert harness.differences(emulated.results(runner, runs), expected) == {}


ARCHITECTURES = {
    "x86_64": (("-D_M_X64", "-U_M_ARM64"), "-march=sapphirerapids"),
    "aarch64": (("-U_M_X64", "-D_M_ARM64"), "-march=armv8.2-a+dotprod"),
}
ARM64_INTRINSICS = """void __prefetch(const void *);
long long _ReadStatusReg(int);
void _WriteStatusReg(int, long long);
"""
"""Microsoft's intrin.h has these, and Wine's does not."""


def as_msvc_reads(path, architecture, *flags):
    """Checks that no extension is left for MSVC, and has clang parse that with these flags."""
    need(programs=["clang"], missing=["install libwine-dev"] * (not windows.WINE_HEADERS.is_dir()))
    macros, features = ARCHITECTURES[architecture]
    windows.keep_branches_of_msvc(path, *macros, "-U__x86_64__", "-U__aarch64__", "-U__linux__")
    assert (
        re.findall(r"__(?:attribute|asm|builtin|atomic|extension)|_Pragma", path.read_text()) == []
    )
    headers = (f"-isystem{windows.WINE_HEADERS / x}" for x in ("msvcrt", "windows"))
    command = ("clang", f"--target={architecture}-pc-windows-msvc", features, "-fsyntax-only")
    command += ("-Werror=implicit-function-declaration", "-Wno-ignored-pragmas")
    (intrinsics := path.with_name("arm64.h")).write_text(ARM64_INTRINSICS)
    return harness.output_of(*command, "-include", intrinsics, *headers, *flags, path).decode()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_msvc_sees_no_extension_of_gcc(architecture, tmp_path):
    harness.write(program("desktop"), tmp_path)
    for name in ("net.h", "net.c"):
        assert as_msvc_reads(tmp_path / name, architecture) == ""


def every_helper(target):
    helpers = Helpers(target.isa)
    for name in library(target.isa):
        (trial := Helpers(target.isa)).use(name)
        if None not in trial.sources():
            helpers.use(name)
    preamble = dialect.preamble(target, helpers.words(), True, True)
    return "\n\n".join((template("compiler.c").render(), *preamble, *helpers.definitions(), ""))


def is_vector(node):
    return re.search(r"vector_\w+\(.*\w$", node["type"].get("desugaredQualType", ""))


def operations_on_vectors(node):
    """Those that we wrote, rather than the macros of the compiler's headers."""
    kinds = ("Operator", "CStyleCastExpr", "InitListExpr", "ArraySubscriptExpr")
    children = node.get("inner", [])
    if node.get("kind", "").endswith(kinds) and "expansionLoc" not in node["range"]["begin"]:
        on_vector = is_vector(children[0] if node["kind"] == "ArraySubscriptExpr" else node)
        is_copy = node.get("opcode") == "=" or node["kind"] == "ConditionalOperator"
        if on_vector and not is_copy:
            yield node["kind"]
    for child in children:
        yield from operations_on_vectors(child)


@pytest.mark.parametrize("name", ["x86-64", "avx-vnni", "avx512-vnni", "neon-dot"])
def test_no_helper_applies_an_operator_to_a_vector(name, tmp_path):
    """To MSVC, vectors are unions. They take no operators, casts, subscripts or lists of lanes."""
    target = targets.find(name, "bfloat16")
    (path := tmp_path / "helpers.c").write_text(every_helper(target))
    dumping = ("-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=32x")
    dumped = as_msvc_reads(path, target.isa.architecture, *dumping)
    functions = json.loads("[" + dumped.replace("\n}\n{", "},{") + "]")
    ours = {x["name"]: x for x in functions if re.match(r"[fi]32x\d+_", x["name"])}
    assert len(ours) > 100
    assert [name for name, body in ours.items() if any(operations_on_vectors(body))] == []


def test_gcc_spills_no_wide_register_with_an_aligned_move(tmp_path):
    """Windows aligns the stack to 16 bytes, and gcc cannot align it further."""
    need(programs=["x86_64-w64-mingw32-gcc", "objdump"])
    harness.write(harness.compiled(networks.mixed()[0], "avx2"), tmp_path)
    harness.output_of("x86_64-w64-mingw32-gcc", "-O0", "-c", "net.c", "-o", "net.o", cwd=tmp_path)
    listing = harness.output_of("objdump", "-d", tmp_path / "net.o").decode()
    assert re.search(r"vmovups .*ymm", listing)
    assert re.findall(r"vmov(?:ap|dqa).*", listing) == []


@BUILDERS
@pytest.mark.parametrize("is_large", [False, True])
def test_embedded_weights(builder, is_large, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr(embedding, "MAX_ARRAY_BYTES", 0)
    nnkiln.generate(models.dense(), tmp_path, target="generic", embed=True, self_test=True)
    linked = ["net.c.weights"] * (is_large and builder is windows.without_extensions)
    assert "passed" in windows.wine(builder(tmp_path, ["net.c", "net_self_test.c", *linked]))


FLUSHING = """#include <stdio.h>
#include <xmmintrin.h>
#include "net.h"
NET_STATIC_ARENA(arena);
static float x[NET_INPUT0_ELEMENTS], y[NET_OUTPUT0_ELEMENTS];
int main(void)
{
    net_model m;
    net_pool pool;
    int kept = 0;
    for (int i = 0; i < NET_INPUT0_ELEMENTS; i++) x[i] = 1e-20f;
    const unsigned usual = _mm_getcsr();
    _mm_setcsr(usual | 0x8040);
    if (net_init(&m, NULL, 0, arena, sizeof arena) || net_start_threads(&m, &pool)) return 1;
    for (int run = 0; run < 20; run++) {
        _mm_setcsr(usual | 0x8040);
        if (net_run(&m, x, y)) return 1;
        _mm_setcsr(usual);
        for (int i = 0; i < NET_OUTPUT0_ELEMENTS; i++) kept += y[i] != 0;
    }
    net_stop_threads(&m, &pool);
    printf("%d", kept);
    return 0;
}
"""


@BUILDERS
def test_workers_flush_denormals_if_their_starter_does(builder, tmp_path):
    square = models.from_text("(float[1000000] x) => (float[1000000] y) { y = Mul(x, x) }")
    nnkiln.generate(square, tmp_path, target="generic", embed=True, threads=2)
    (tmp_path / "main.c").write_text(FLUSHING)
    assert windows.wine(builder(tmp_path, ["net.c", "main.c"])) == "0"


def test_the_class_builds_beside_the_systems_header(tmp_path):
    nnkiln.generate(models.dense(), tmp_path, target="generic", lang="c++", threads=2, embed=True)
    main = '#include "net.h"\nint main() { net::NNModel model; model.reset(); }\n'
    (tmp_path / "main.cpp").write_text(main)
    built = windows.mingw(tmp_path, ["main.cpp", "net.cpp"], "-include", "windows.h", "-O0")
    assert windows.wine(built) == ""
