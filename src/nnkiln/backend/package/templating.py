"""The Jinja environment for the fixed C, C++, Rust and build files around a model's kernels.

A template is written with one statement to a line. Names and shapes can make a line of any length,
so a template puts such text inside `{% filter wrap %}`. Text from the model goes through `comment`.
"""

from __future__ import annotations

import itertools
import re
import textwrap
from functools import cache
from typing import TYPE_CHECKING

from nnkiln.backend.c import syntax
from nnkiln.backend.package import c_sizes, rust
from nnkiln.ir.types import F32, Array

if TYPE_CHECKING:
    from jinja2 import Environment, Template

WIDTH = 120
_WORD = re.compile(r'(?:"[^"]*"|const |[^ ])+')
"""Runs to the next space that is neither inside a string literal nor after `const`."""
_PHRASE = re.compile(r'(?:"[^"]*"|[^ ]|(?<![,)|&=:]) )+')
"""Runs to the next space that follows punctuation, where a line break reads best."""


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
    environment.filters |= {
        "comment": comment,
        "wrap": wrap,
        "c_type": syntax.C_TYPES.__getitem__,
        "u32": lambda number: f"{number % 2**32:#010x}u",
        "f32": lambda number: syntax.number(number, F32),
        "elements": elements,
        "size_in_c": c_sizes.in_c,
        "solved_in_c": c_sizes.solved_in_c,
        "rust_type": rust.element_type,
        "rust_string": rust.string,
        "size_in_rust": rust.size,
    }
    return environment


def comment(text: str, indent: int = 0) -> str:
    """A comment that holds any text, on as many lines as it needs."""
    margin = " " * indent
    return textwrap.fill(
        syntax.comment(text),
        WIDTH,
        initial_indent=margin,
        subsequent_indent=f"{margin} * ",
        break_on_hyphens=False,
    )


def elements(x: Array) -> str:
    """The lines between the braces of an array's initialiser. C has no empty arrays."""
    numbers = ", ".join(syntax.number(element, x.dtype) for element in x.ravel().tolist())
    return textwrap.indent(textwrap.fill(numbers or "0", WIDTH - 4, break_on_hyphens=False), "    ")


def wrap(text: str) -> str:
    """Word wrap with a hanging indent, for the lines that are too long. It changes only spaces.

    A line that starts with `#`, as a directive or a CMake comment does, cannot be broken. Nor can
    one that continues a directive.
    """
    lines = text.split("\n")
    return "\n".join(
        line if len(line) <= WIDTH or line[0] == "#" or before.endswith("\\") else _wrapped(line)
        for before, line in itertools.pairwise(("", *lines))
    )


def _wrapped(line: str) -> str:
    margin = line.removesuffix(line.lstrip())
    hanging = f"{margin}    "
    first, *others = (
        piece
        for phrase in _PHRASE.findall(line.lstrip())
        for piece in ([phrase] if len(hanging + phrase) <= WIDTH else _WORD.findall(phrase))
    )
    lines = [margin + first]
    for piece in others:
        if len(lines[-1]) + 1 + len(piece) <= WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(hanging + piece)
    return "\n".join(lines)
