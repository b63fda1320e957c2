"""The C with which `net_init` asks the processor what it can run."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nnkiln.backend.c.syntax import comment
from nnkiln.backend.package.unit import Unit, indented
from nnkiln.targets import Target


def query(unit: Unit) -> str:
    """The function that `check` calls; nothing for code that suits its whole architecture."""
    target, variants = unit.program.target, unit.program.variants
    if variants:
        return _function("nk_pick_variant", target.isa.probe, *_picking(variants))
    if condition := _condition(target):
        return _function("nk_has_instructions", target.isa.probe, f"return {condition};")
    return ""


def check(unit: Unit) -> str:
    """The statement of `net_init` that acts on the answer."""
    if unit.program.variants:
        return "    m->variant = nk_pick_variant();"
    if _condition(unit.program.target):
        return f"    if (!nk_has_instructions()) return {unit.macro('BAD_PROCESSOR')};"
    return ""


def _condition(target: Target) -> str:
    return " &&\n    ".join(feature.test for feature in target.isa.features if feature.test)


def _picking(variants: tuple[Target, ...]) -> Iterator[str]:
    *better, least = variants
    for number, variant in enumerate(better):
        yield f"if ({_condition(variant)})\n    return {number}; {comment(variant.name)}"
    yield f"return {len(better)}; {comment(least.name)}"


def _function(name: str, *statements: str) -> str:
    body = re.sub(r"(?m)^ +#", "#", indented(statements))
    return f"\nstatic int {name}(void)\n{{\n{body}\n}}"
