"""A self-test passes right code, and could not have passed wrong code."""

import dataclasses
import subprocess

import numpy as np
import pytest
from runtime import models

from nnkiln import NnkilnError
from nnkiln.driver import generate
from nnkiln.driver.options import Options
from nnkiln.driver.self_test_vectors import make_vectors

W = np.random.default_rng(0).standard_normal(64, np.float32)


def bundle(body, w=W):
    """`p` is the product that other weights change."""
    text = f"(float[64] x) => (float[?] y) {{ p = Mul(x, w) {body} }}"
    numbers = {"zero": 0, "five": 5, "tiny": 1e-9, "huge": 1e30, "mask": np.eye(64)[0] * -1e9}
    constants = {name: np.array(number, np.float32) for name, number in numbers.items()}
    request = Options.of(
        models.from_text(text, w=w, **constants), {"target": "generic", "embed": True}
    )
    return generate.prepare(request)


def vectors_of(body):
    return make_vectors(bundle(body).unit.program.model, True)


def passes(code, vectors, folder, flags="-O1"):
    dataclasses.replace(code, vectors=vectors).write(folder)
    for line in (
        "cc -c net.c",
        f"cc {flags} -std=c99 -Wall -Wextra -Werror -c net_self_test.c",
        "cc net.o net_self_test.o -lm",
    ):
        subprocess.run(line.split(), cwd=folder, check=True)
    return subprocess.run(["./a.out"], cwd=folder, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "body",
    [
        "l = Log(x) s = ReduceMean(l) y = Add(p, s)",
        "k = Greater(x, five) y = Compress(p, k)",
        "d = Sub(x, five) r = Relu(d) y = Mul(p, r)",
        "y = Add(p, mask)",
        "y = Mul(p, tiny)",
    ],
    ids=["NaN", "empty", "zeros", "huge", "tiny"],
)
def test_right_code_passes_and_wrong_code_does_not(body, tmp_path):
    vectors = vectors_of(body)
    assert passes(bundle(body), vectors, tmp_path)
    assert not passes(bundle(body, 1.5 * W), vectors, tmp_path)


def test_nan_is_told_from_a_number_under_fast_math(tmp_path):
    body = "a = Add(x, w) m = Log(mask) r = Sqrt(a) s = Add(p, r) y = Concat<axis=0>(s, m)"
    assert passes(bundle(body), vectors_of(body), tmp_path, "-O2 -ffast-math")
    assert not passes(bundle(body, W * np.nan), vectors_of(body), tmp_path, "-O2 -ffast-math")


def test_terms_that_cancel_are_no_fault(tmp_path):
    vectors = vectors_of("a = Add(p, x) b = Sub(a, p) y = Sub(b, x)")
    assert passes(bundle("a = Add(p, x) b = Sub(a, x) y = Sub(b, p)"), vectors, tmp_path)


@pytest.mark.parametrize(
    ("body", "flaw"),
    [
        ("y = Div(p, zero)", "holds only NaN or infinity"),
        ("k = Greater(x, huge) y = Compress(p, k)", "is always empty"),
        ("d = Sub(p, huge) y = Relu(d)", "is always 0"),
    ],
)
def test_one_with_nothing_to_compare_is_refused(body, flaw):
    with pytest.raises(NnkilnError, match=f"(?s)output 'y' {flaw}.*--input-dir"):
        vectors_of(body)
