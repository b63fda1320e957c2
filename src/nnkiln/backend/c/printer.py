"""Prints the statements and the functions of the kernel IR."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterator

from nnkiln.backend.c.expressions import Expressions
from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.c.syntax import MAX_LINE_LENGTH, Precedence, call, comment, wrapped
from nnkiln.backend.c.units import Piece
from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import (
    Aggregate,
    Body,
    Call,
    Const,
    For,
    Function,
    If,
    Let,
    Module,
    Return,
    Stmt,
    Store,
    Unroll,
)
from nnkiln.backend.kernel.types import PointerType, VectorType

_INDENT = "    "
_PRAGMAS = {
    Unroll.AS_USUAL: "",
    Unroll.NEVER: "NK_ROLLED ",
    Unroll.NEVER_OF_TWO: "NK_ROLLED2 ",
    Unroll.FULLY: "NK_UNROLL ",
}


class Printer:
    def __init__(self, helpers: Helpers) -> None:
        """`helpers` learns which of its own the printed code uses."""
        self.helpers, self.print = helpers, Expressions(helpers)

    def module(self, module: Module, kernels: Collection[str] = ()) -> Iterator[Piece]:
        """Those functions that are `kernels` come with their prototypes."""
        if module.frame:
            fields = "".join(f"{_INDENT}{self.print.declared(var)};\n" for var in module.frame)
            about = comment("What the tasks get from the function that starts them.")
            yield Piece(f"{about}\ntypedef struct {{\n{fields}}} {self.print.frame_type};")
        for function in module.functions:
            linkage = "NK_INLINE" if function.is_inline else "NK_KERNEL"
            can_move = function.name in kernels and not function.is_inline
            yield Piece(
                self.function(function, linkage), f"{self._head(function, linkage)};" * can_move
            )

    def _head(self, function: Function, linkage: str) -> str:
        parameters = ", ".join(map(self.print.declared, function.parameters))
        return f"{linkage} {self.print.type(function.result)} {function.name}({parameters})"

    def function(self, function: Function, linkage: str) -> str:
        head = self._head(function, linkage)
        self.print.mentioned.clear()
        body = list(self._body(function.body, _INDENT))
        unused = (x.name for x in function.parameters if x.name not in self.print.mentioned)
        about = _comment(function.comment, "") if function.comment else []
        voids = (f"{_INDENT}(void){name};" for name in unused)
        return "\n".join((*about, *wrapped(head), "{", *voids, *body, "}"))

    def _body(self, body: Body, indent: str) -> Iterator[str]:
        for statement in body:
            match statement:
                case nodes.Comment(text):
                    yield from _comment(text, indent)
                case If(condition, (Return() as leave,), None):
                    test = self.print(condition).text
                    yield from wrapped(f"{indent}if ({test}) {self._simple(leave)};")
                case If() | For() | nodes.Dequeue() | nodes.Block():
                    yield from self._compound(statement, indent)
                case _:
                    yield from wrapped(f"{indent}{self._simple(statement)};")

    def _compound(
        self, statement: If | For | nodes.Dequeue | nodes.Block, indent: str
    ) -> Iterator[str]:
        match statement:
            case If(condition):
                head = f"if ({self.print(condition).text}) "
            case For(counter, start, end, condition, unroll):
                first = f"{self.print.declared(counter)} = {self.print(start).text}"
                test = f"{counter.name} < {self.print(end).at(Precedence.SUM)}"
                test += (
                    f" && {self.print(condition).at(Precedence.COMPARISON)}" if condition else ""
                )
                head = f"{_PRAGMAS[unroll]}for ({first}; {test}; {counter.name}++) "
            case nodes.Dequeue(var, source):
                test = f"({var.name} = {self.print(source).text}) >= 0"
                head = f"for ({self.print.declared(var)}; {test};) "
            case _:
                head = ""
        yield from wrapped(f"{indent}{head}{{")
        yield from self._body(statement.body, indent + _INDENT)
        if isinstance(statement, If) and statement.otherwise:
            yield f"{indent}}} else {{"
            yield from self._body(statement.otherwise, indent + _INDENT)
        yield f"{indent}}}"

    def _simple(self, statement: Stmt) -> str:
        """A statement that has no body, without its semicolon."""
        show = self.print
        match statement:
            case Let(var, value):
                qualifier = "" if isinstance(var.type, PointerType) else "const "
                if isinstance(value, Aggregate) and all(isinstance(x, Const) for x in value.items):
                    qualifier = "static const "
                return f"{qualifier}{show.declared(var)} = {show(value).text}"
            case nodes.Declare((first, *others), value):
                start = f" = {show(value).text}" if value else ""
                names = (show.declared(first), *(var.name for var in others))
                return ", ".join(name + start for name in names)
            case nodes.Assign(target, value, is_increment):
                return f"{show(target).text} {'+' * is_increment}= {show(value).text}"
            case Store(_, value) if isinstance(value.type, VectorType):
                return show.vector_access(statement).text
            case Store(address, value):
                return f"{show.element(address).text} = {show(value).text}"
            case Call(function, args, step):
                text = call(self.helpers.use(function), *map(show, args)).text
                return text if step is None else f"NK_STEP({step}, {text})"
            case nodes.Prefetch(address):
                return call(self.helpers.use("NK_PREFETCH"), show(address)).text
        assert isinstance(statement, Return), f"a pass should have replaced {statement}"
        result = statement.value
        return f"return {self._simple(result) if isinstance(result, Call) else show(result).text}"


def _comment(text: str, indent: str) -> list[str]:
    inside = comment(text).removesuffix(" */")
    # Branches may nest so deeply that the indentation alone fills a line.
    width, hanging = max(MAX_LINE_LENGTH - len(" */"), len(indent) + 40), f"{indent}   "
    # A backslash at the end of a line is harmless here, since the next starts with spaces.
    lines = textwrap.wrap(inside, width, initial_indent=indent, subsequent_indent=hanging)
    return [*lines[:-1], f"{lines[-1]} */"]
