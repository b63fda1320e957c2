"""Precedence, line breaks, and the helpers that printed code brings along."""

import re

import numpy as np
import pytest
from backend import generator, harness

from nnkiln import targets
from nnkiln.backend.c.expressions import Expressions
from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.c.syntax import MAX_LINE_LENGTH, wrapped
from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.types import Builtin, PointerType
from nnkiln.backend.plan.lanes import VECTOR_FUNCTIONS
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import F32, I32

MEANINGS = {"add": float.__add__, "sub": float.__sub__, "mul": float.__mul__, "neg": float.__neg__}


def printed(expression):
    return Expressions(Helpers(targets.find("generic").isa))(expression).text


def tree(rng, depth):
    """A random expression, and its value."""
    if depth == 0:
        value = float(rng.integers(-3, 4))
        return nodes.Const(F32, value), value
    function = str(rng.choice(list(MEANINGS)))
    operands = [tree(rng, rng.integers(depth)) for _ in range(2 - (function == "neg"))]
    args, values = zip(*operands, strict=True)
    return nodes.Op(F32, function, args), MEANINGS[function](*values)


def test_parentheses_keep_the_meaning():
    """Python gives these operators the precedence that C does."""
    rng = np.random.default_rng(0)
    for expression, value in (tree(rng, 5) for _ in range(300)):
        assert "--" not in printed(expression)
        assert eval(printed(expression).replace("f", "")) == value


def test_a_pointer_never_leaves_its_buffer_on_the_way_to_an_address():
    i, j = Symbol("i", 0, 9), Symbol("j", 0, 9)
    values = {symbol: nodes.Var(Builtin.INDEX, symbol.name) for symbol in (i, j)}

    def at(offset):
        return printed(nodes.address(nodes.Var(PointerType(F32), "p"), nodes.index(offset, values)))

    assert at(i.size * 4 + j.size // 2) == "p + i * 4 + j / 2"
    assert at(i.size * 4 - j.size) == "p + (i * 4 - j)"


def test_a_long_line_breaks_between_arguments_and_not_in_a_string():
    literal = '"a, b; c + d"'
    line = f"    f({', '.join(f'g(x + {at}, {literal})' for at in range(12))});"
    lines = wrapped(line)
    assert " ".join(part.strip() for part in lines) == line.strip()
    assert all(len(part) <= MAX_LINE_LENGTH and part.endswith(("),", ");")) for part in lines)


@pytest.mark.parametrize(
    ("target", "threads"), [("x86-64", 2), ("neon-dot", 1), ("wasm", 1), ("cortex-m4", 1)]
)
def test_no_line_is_too_long(target, threads, tmp_path):
    model = generator.imported([generator.sketch(seed) for seed in range(1, 5)])[0]
    compile = (
        harness.with_variants
        if target == "x86-64"
        else lambda *x, **y: harness.compiled(*x, target, **y)
    )
    harness.write(compile(model, threads=threads), tmp_path)
    lines = (tmp_path / "net.c").read_text().splitlines()
    assert [line for line in lines if len(line) > MAX_LINE_LENGTH] == []


@pytest.mark.parametrize("target", targets.NAMES[2:-1])
def test_every_target_with_vectors_has_what_the_plan_counts_on(target):
    isa = targets.find(target).isa
    helpers = Helpers(isa, "avx512_vnni_")
    for vector in isa.vectors[:-1]:
        for function in VECTOR_FUNCTIONS[I32]:
            name = f"i32x{vector.lanes}_{function}"
            assert helpers.has(name)
            helpers.use(name)
    lines = "\n".join(helpers.definitions()).splitlines()
    assert [line for line in lines if len(line) > MAX_LINE_LENGTH] == []


def test_only_the_helpers_in_use_are_defined_and_each_after_its_own():
    helpers = Helpers(targets.find("generic").isa, "p_")
    assert (helpers.use("i32_mul_shr"), helpers.use("expf")) == ("p_i32_mul_shr", "expf")
    defined = re.findall(r"NK_INLINE \w+ (\w+)", "\n".join(helpers.definitions()))
    assert defined == ["p_i32_min", "p_i32_max", "p_i32_mul_shr"]
