"""Gives each input its shape, from the file's and from the options `input_shapes` and `dims`."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from nnkiln.frontends.options import ModelOptions, check_names
from nnkiln.ir import size_parser, tracing
from nnkiln.ir.size_solver import solve
from nnkiln.ir.sizes import Dimension, Size, at_most, bounds, symbols_in
from nnkiln.ir.types import DType, Shape, type_text
from nnkiln.support.errors import NnkilnError, require

_MAX_PROBLEMS = 3

DeclaredShape: TypeAlias = Sequence[int | str | None] | None
"""A shape as a file declares it. A size is a number, a name or None. None is an unknown rank."""


@dataclass(frozen=True)
class Declared:
    """An input as the file declares it."""

    name: str
    dtype: DType
    shape: DeclaredShape
    scale: float | None = None
    zero_point: int | None = None
    placeholders: Mapping[str, int] = field(default_factory=dict)
    """The file's default for each named size in `shape`, used if `dims` does not give one."""


def input_shapes(inputs: Sequence[Declared], options: ModelOptions) -> dict[str, Shape]:
    """The shape of each input that is not pinned to a constant."""
    names = _all_names(inputs, options)
    check_names("--stream", filter(None, [options.stream]), names, "named size")
    check_names("--dim", options.dims, names, "named size")
    inputs = [entry for entry in inputs if entry.name not in options.constants]
    passed = [entry for entry in inputs if entry.name not in options.state]
    of_caches = set(_all_names(inputs, options)).difference(_all_names(passed, options))
    given = {
        name: _given_size(name, *options.dims[name], starts_empty=name in of_caches)
        for name in names
        if name in options.dims
    }
    _require_all_sizes(inputs, options, given)
    shapes = {entry.name: _resolved(entry, options, given) for entry in inputs}

    # A run solves for the dynamic sizes from the inputs' shapes. If that is impossible, as when an
    # axis is `n//2` and no axis is `n`, the formula itself becomes a dynamic size with its bounds.
    solved = {solution.symbol for solution in solve([shapes[x.name] for x in passed])}
    for entry in passed:
        for text, size in zip(_shape(entry, options) or (), shapes[entry.name], strict=True):
            if isinstance(text, str) and text not in given and not symbols_in(size) <= solved:
                low, high = bounds(size)
                given[text] = _given_size(text, max(low, 0), high)
    for entry in inputs:
        _warn_of_placeholders(entry, options, shapes[entry.name])
    return {entry.name: _resolved(entry, options, given) for entry in inputs}


def fixed_sizes(entry: Declared, options: ModelOptions) -> list[int | None] | None:
    """The sizes of an input that the file and the options fix, and None for the others."""
    shape = _shape(entry, options)
    fixed = {name: low for name, (low, high) in options.dims.items() if low == high}
    found = (_size(size, fixed) for size in shape or ())
    return None if shape is None else [n if isinstance(n, int) else None for n in found]


def _shape(entry: Declared, options: ModelOptions) -> DeclaredShape:
    return options.input_shapes.get(entry.name, entry.shape)


def _names(text: str) -> list[str]:
    """The names by which `dims` can size an axis: each variable of a formula, or its whole text."""
    return [*size_parser.names_in(text), text]


def _all_names(inputs: Sequence[Declared], options: ModelOptions) -> list[str]:
    texts = (size for entry in inputs for size in _shape(entry, options) or ())
    return list(dict.fromkeys(x for text in texts if isinstance(text, str) for x in _names(text)))


def _given_size(name: str, low: int, high: int, starts_empty: bool = False) -> Size:
    require(0 <= low <= high, f"--dim {name}={low}..{high} is not a range of sizes")
    return low if low == high else Dimension(name, 0 if starts_empty else low, high).size


def _size(size: int | str | None, given: Mapping[str, Size]) -> Size | None:
    if not isinstance(size, str):
        return None if size is None or size < 0 else size
    if size in given:
        return given[size]
    found = size_parser.evaluate(size, given)
    # Exporters mark unknown sizes with "-1" and "0" too.
    return (
        None if found is None or (not size_parser.names_in(size) and at_most(found, 0)) else found
    )


def _sizes(entry: Declared, options: ModelOptions, given: Mapping[str, Size]) -> list[Size | None]:
    shape = _shape(entry, options) or ()
    if entry.shape is not None and len(shape) != len(entry.shape):
        raise NnkilnError(
            f"input '{entry.name}' is {type_text(entry.dtype, entry.shape)}, of rank "
            f"{len(entry.shape)}, but --input-shape gives {len(shape)} sizes"
        )
    return [_size(size, {**entry.placeholders, **given}) for size in shape]


def _resolved(entry: Declared, options: ModelOptions, given: Mapping[str, Size]) -> Shape:
    return tuple(size for size in _sizes(entry, options, given) if size is not None)


def _require_all_sizes(
    inputs: Sequence[Declared], options: ModelOptions, given: Mapping[str, Size]
) -> None:
    """Refuse inputs with open sizes, in one error that has the flags for all of them."""
    axes = [size for entry in inputs for size in _shape(entry, options) or ()]
    problems, names, shapes = [], dict[str, None](), []
    for entry in inputs:
        if (shape := _shape(entry, options)) is None:
            problems.append(f"input '{entry.name}' has no shape")
            shapes.append(_flag("--input-shape", entry.name, "1,3,224,224"))
            continue
        found = _sizes(entry, options, given)
        lacking = list(dict.fromkeys(a for a, b in zip(shape, found, strict=True) if b is None))
        if not lacking:
            continue
        which = [f"'{size}'" if isinstance(size, str) else "an axis" for size in lacking]
        problems.append(
            f"input '{entry.name}' is {type_text(entry.dtype, shape)}, and {' and '.join(which)} "
            f"{'has' if len(which) == 1 else 'have'} no size"
        )
        if all(isinstance(size, str) for size in lacking):
            names |= dict.fromkeys(
                name for size in lacking for name in _open(str(size), given, axes)
            )
        else:
            example = ",".join(str(n if isinstance(n, int) and n >= 0 else 1) for n in shape)
            shapes.append(_flag("--input-shape", entry.name, example))
    if not problems:
        return
    if len(problems) > _MAX_PROBLEMS + 1:
        problems[_MAX_PROBLEMS:] = [f"{len(problems) - _MAX_PROBLEMS} more inputs have open sizes"]
    fixes = [f"give the whole shape with {' '.join(shapes)}"] if shapes else []
    if names:
        first = _flag("--dim", next(iter(names)), "128")
        flags = " ".join(_flag("--dim", name, "1..512") for name in names)
        fixes[:0] = [f"give bounds with {flags}", f"one number fixes a size, as in {first}"]
    raise NnkilnError(
        *problems,
        "nnkiln plans all memory ahead of time, so it needs a size or an upper bound",
        *fixes,
    )


def _open(text: str, given: Mapping[str, Size], axes: Collection[object]) -> list[str]:
    """The names that an axis lacks: the variables of a formula, or else its whole text.

    A text such as `batch-size`, of several words that name no axis, is hardly meant as a formula.
    """
    variables = size_parser.names_in(text)
    lacking = [name for name in variables if name not in given]
    is_formula = size_parser.evaluate(text, dict.fromkeys(variables, 1)) is not None
    return lacking if is_formula and lacking and len(set(lacking) - set(axes)) < 2 else [text]


def _warn_of_placeholders(entry: Declared, options: ModelOptions, taken: Shape) -> None:
    shape = _shape(entry, options) or ()
    names = [name for name in entry.placeholders if name in shape and name not in options.dims]
    if names:
        sizes = " and ".join(f"{name}={entry.placeholders[name]}" for name in names)
        name = names[-1]
        tracing.warn(
            f"input '{entry.name}' is {type_text(entry.dtype, shape)}, and was taken as "
            f"{list(taken)}, with the file's placeholder {sizes}",
            f"fix a size with {_flag('--dim', name, '128')}, or let it vary with "
            f"{_flag('--dim', name, '1..512')} "
            f"(in Python, dims={{'{name}': (1, 512)}})",
        )


def _flag(flag: str, name: str, value: str) -> str:
    """A flag with its `name=value`, quoted for a shell."""
    return f"{flag} {shlex.quote(f'{name}={value}')}"
