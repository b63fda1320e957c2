"""A name that is accepted builds, and the others are refused with a way out."""

import re
from pathlib import Path

import onnx
import pytest
from driver.shell import names_in, need, sh
from runtime import models

from nnkiln import NnkilnError
from nnkiln.backend.package import names


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((name, "hide the system's header") for name in ("features", "Math", "immintrin")),
        *((name, "that the C library has") for name in ("sem", "pthread_mutex", "x")),
        *((f"{name} --cmake", "CMake target") for name in ("test", "all", "m", "debug")),
        *((f"{name} --lang c++", "namespace") for name in ("tanh", "EOF", "size_t", "Tensor")),
        ("run_steps --lang c++", "taken in this model's code"),
    ],
)
def test_refusals(compile, flags, message):
    error = compile(f"dense.onnx -o out --target generic --name {flags}", fails=True)
    assert message in error
    names.check(re.search(r"such as (\w+)", error)[1], is_cpp=True, has_cmake=True)
    assert "out" not in names_in(".")


def test_a_tensor_cannot_hide_the_status_type(compile):
    onnx.save(models.from_text("(float[2] x) => (float[2] status) { status = Neg(x) }"), "m.onnx")
    assert "out_status" in compile("m.onnx -o out --name out", fails=True)


@pytest.mark.parametrize(
    ("name", "lang"), [("test", "c"), ("m", "c"), ("tanh", "c"), ("swin_t", "c++")]
)
def test_a_name_is_refused_only_where_it_would_not_build(compile, name, lang):
    need("cc", "c++")
    compile(f"dense.onnx -o out --name {name} --lang {lang} --threads 2 --target generic")
    sh(f"{'cc' if lang == 'c' else 'c++'} -fsyntax-only -Iout out/{name}.c*")


@pytest.mark.parametrize(("lang", "compiler"), [("c", "cc"), ("c++", "c++ -std=c++20")])
def test_every_header_that_this_compiler_looks_up_is_refused(compile, lang, compiler):
    need("cc", "c++")
    compile(f"dense.onnx -o out --lang {lang} --threads 2 --self-test")
    sources = " ".join(map(str, Path("out").glob("*.c*")))
    included = set(
        re.findall(r"(?m)^#include <([A-Za-z]\w*)\.h>", sh(f"{compiler} -E -dI {sources}"))
    )
    assert "pthread" in included
    for header in included:
        with pytest.raises(NnkilnError, match=f"<{header.lower()}.h>"):
            names.check(header, is_cpp=False, has_cmake=False)
