"""One program for several instruction sets, of which `net_init` picks the best that it can run.

Each family of variants is lowered once, for its first member. The others get the same kernels over
their own helpers, and so read the same weights. Families share the blocks that they lay out alike.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nnkiln.backend.c import helpers
from nnkiln.backend.c.lower import lower
from nnkiln.backend.c.syntax import comment, declaration, words_in
from nnkiln.backend.plan.plan import Program
from nnkiln.backend.plan.weights import Weights
from nnkiln.ir.model import Model
from nnkiln.passes.options import CodeOptions
from nnkiln.targets import Target

_DEFINED = re.compile(r"^(?:NK_INLINE|NK_KERNEL) \w+ (\w+)\(|^(?:typedef .*|}) (\w+);$", re.M)
_MACROS_OF_A_VARIANT = "#undef NK_INLINE\n#undef NK_KERNEL\n#undef NK_TARGET\n"


class _Variant(NamedTuple):
    target: Target
    code: str

    @property
    def prefix(self) -> str:
        return f"{self.target.name.replace('-', '_')}_"


def lower_variants(
    optimize: Callable[[Target], Model], target: Target, options: CodeOptions
) -> Program:
    """`optimize` gives the model as it is after the passes for a target."""
    weights, programs, variants = Weights(target.isa.alignment), [], list[_Variant]()
    for family in target.variants:
        programs.append(lower(optimize(family[0]), family[0], options, weights))
        variants += _needed(programs[-1], family)
    first = programs[0]
    assert not variants[-1].target.isa.features, "a helper is missing from the last variant"
    assert all(program.states == first.states for program in programs)
    parts = (*map(_renamed, variants), _entry(variants, first))
    return dataclasses.replace(
        first,
        target=target,
        code="\n".join(parts),
        blocks=tuple(weights.blocks.values()),
        weights_bytes=weights.size,
        arena_bytes=max(program.arena_bytes for program in programs),
        variants=tuple(variant.target for variant in variants),
    )


def _needed(program: Program, family: tuple[Target, ...]) -> Iterator[_Variant]:
    """The members that can run the kernels, less any that is no better at them than the next."""
    assert program.spelled_for is not None
    members = (_Variant(member, program.spelled_for(member)) for member in family)
    able = [
        variant
        for variant in members
        for words in [words_in(variant.code)]
        if all(helpers.has(variant.target, w) for w in words if helpers.has(family[0], w))
    ]
    used = [helpers.needed_by(program.code, variant.target) for variant in able]
    for at, variant in enumerate(able):
        if used[at] not in used[at + 1 :]:
            yield variant


def _renamed(variant: _Variant) -> str:
    """The variant's code, with a prefix on all that it defines."""
    defined = {function or kind for function, kind in _DEFINED.findall(variant.code)}

    def prefixed(word: re.Match[str]) -> str:
        return variant.prefix + word[0] if word[0] in defined else word[0]

    code = re.sub(r"/\*.*?\*/|\w+", prefixed, variant.code)
    return f"{comment(f'---- For {variant.target.name} ----')}\n\n{code}\n{_MACROS_OF_A_VARIANT}"


def _entry(variants: list[_Variant], program: Program) -> str:
    parameters = {"weights": "const unsigned char *", "arena": "unsigned char *"}
    parameters |= {"threads": "nk_threads *"} if program.options.threads > 1 else {}
    parameters |= {argument.name: argument.c_type for argument in program.arguments}
    declared = ",\n    ".join(declaration(c_type, name) for name, c_type in parameters.items())
    labels = [*(f"case {number}" for number in range(len(variants) - 1)), "default"]
    cases = "".join(
        f"    {label}: return {variant.prefix}run_steps({', '.join(parameters)});\n"
        for label, variant in zip(labels, variants, strict=True)
    )
    head = f"static int run_steps(\n    int variant,\n    {declared})"
    return f"{head}\n{{\n    switch (variant) {{\n{cases}    }}\n}}\n"
