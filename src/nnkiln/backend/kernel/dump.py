"""The kernel IR as text, for `--dump-ir`: one line for each statement, with every type shown."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import Body, Expr, Module, Node, Var
from nnkiln.backend.kernel.types import type_name
from nnkiln.ir import sizes
from nnkiln.ir.sizes import Atom


def lines(module: Module) -> Iterator[str]:
    for function in module.functions:
        yield f"function {function.name}({', '.join(map(_typed, function.parameters))})"
        yield from _body(function.body, "  ")


def _body(body: Body, indent: str) -> Iterator[str]:
    for statement in body:
        new = nodes.defined(statement)
        fields = _fields(statement, skipping=("var", "variables", "counter", "body", "otherwise"))
        head = " ".join((type(statement).__name__.lower(), ", ".join(map(_typed, new)))).rstrip()
        yield f"{indent}{head}{' <-' if new and fields else ''} {fields}".rstrip()
        yield from _body(getattr(statement, "body", ()), f"{indent}  ")
        if otherwise := getattr(statement, "otherwise", None):
            yield f"{indent}else"
            yield from _body(otherwise, f"{indent}  ")


def _typed(var: Var) -> str:
    return f"{var.name}: {type_name(var.type)}"


def _fields(node: Node, skipping: tuple[str, ...]) -> str:
    """A field that has a default is left out, or else shown with its name."""
    return ", ".join(
        ("" if field.default is dataclasses.MISSING else f"{field.name}=") + _text(value)
        for field in dataclasses.fields(node)
        if field.name not in skipping and (value := getattr(node, field.name)) != field.default
    )


def _text(part: object) -> str:
    match part:
        case Var(_, name) | nodes.Global(_, name):
            return name
        case nodes.Const(_, value):
            return str(value)
        case nodes.Index(_, size, symbols, values):
            names: dict[Atom, str] = dict(zip(symbols, map(_text, values), strict=True))

            def name_of(atom: Atom) -> str:
                return names.get(atom) or atom.spell(name_of)

            return sizes.text(size, name_of)
        case nodes.Address(_, base, offset):
            return f"&{_text(base)}[{_text(offset)}]"
        case nodes.Op(kind, name, args) | nodes.Intrinsic(kind, name, args):
            return f"{name}.{type_name(kind)}{_text(args)}"
        case Node():
            typed = f".{type_name(part.type)}" if isinstance(part, Expr) else ""
            return f"{type(part).__name__.lower()}{typed}({_fields(part, skipping=('type',))})"
        case tuple():
            return f"({', '.join(map(_text, part))})"
    return part.name.lower() if isinstance(part, enum.Enum) else ascii(part)
