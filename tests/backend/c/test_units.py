"""The library that Python loads is compiled as several units."""

import numpy as np
import pytest
from backend import harness
from backend.plan.planned import tanh, weights

from nnkiln.backend.c import units
from nnkiln.ir.types import F32
from nnkiln.runtime import library
from nnkiln.runtime.compiled import CompiledRunner


def layers(x):
    for width in (5, 24, 7):
        x = tanh(x @ weights(x.shape[-1], width) * 1e-3)
    return [x]


def test_little_code_stays_one_unit():
    program = harness.compiled(harness.model_of(layers, (F32, (9, 8))), "generic")
    assert program.parts.split(8) == [program.code]


@pytest.mark.parametrize(
    "compiled", [lambda x: harness.compiled(x, "generic"), harness.with_variants]
)
def test_each_kernel_is_in_one_unit_and_the_library_is_whole(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_MIN_UNIT_LENGTH", 100)
    monkeypatch.setattr(library, "processors", lambda: 3)
    x = np.random.default_rng(0).normal(size=(9, 8)).astype(F32)
    model = harness.model_of(layers, x)
    program = compiled(model)
    counts = [unit.count("matmul + ") for unit in program.parts.split(3)]
    assert all(counts)
    assert sum(counts) == program.code.count("matmul + ")
    library.build(program, tmp_path)
    found = CompiledRunner(library.load(tmp_path), 1, None).run({"x0": x})
    assert harness.differences([found], harness.interpreted(model, [[x]])) == {}
