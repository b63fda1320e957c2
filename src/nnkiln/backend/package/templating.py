"""The Jinja environment for the fixed C, C++ and CMake text around a model's kernels."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from nnkiln.backend.c import syntax
from nnkiln.backend.package import c_sizes
from nnkiln.ir.types import Array

if TYPE_CHECKING:
    from jinja2 import Environment, Template

WIDTH = 100


def template(name: str, package: str = __package__) -> Template:
    """The template in the package's `templates` folder. It may include those of this package."""
    return _environment(package).get_template(name)


@cache
def _environment(package: str) -> Environment:
    import jinja2  # here, so that running a cached build does not pay for the import

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(x) for x in (package, __package__)]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["call"] = call
    environment.filters |= {
        "comment": syntax.comment,
        "c_type": syntax.C_TYPES.__getitem__,
        "u32": lambda number: f"{number % 2**32:#010x}u",
        "f32": lambda number: f"{np.format_float_scientific(np.float32(number), trim='0')}f",
        "elements": elements,
        "each": lambda items, pattern: [pattern % item.label for item in items],
        "size_in_c": c_sizes.in_c,
        "solved_in_c": c_sizes.solved_in_c,
    }
    return environment


def elements(x: Array) -> str:
    """The lines between the braces of an array's initialiser. C has no empty arrays."""
    numbers = ", ".join(syntax.number(element, x.dtype) for element in x.ravel().tolist())
    return textwrap.indent(textwrap.fill(numbers or "0", WIDTH - 4, break_on_hyphens=False), "    ")


def call(start: str, arguments: Iterable[str]) -> str:
    """`start(a, b)`, broken between arguments to fit the width."""
    unbreakable = (argument.replace(" ", "\0") for argument in arguments)
    lines = textwrap.wrap(
        f"{', '.join(unbreakable)})",
        WIDTH - 1,
        initial_indent=f"{start}(",
        subsequent_indent=" " * (len(start) + 1),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")
