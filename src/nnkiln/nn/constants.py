"""Values that have to be known at compile time, and the errors for those that are not."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from nnkiln.ir import ops
from nnkiln.ir.static import known
from nnkiln.ir.types import Array
from nnkiln.ir.values import Value, in_order
from nnkiln.support.errors import NnkilnError, short_list

_MAX_SETTING = 16
"""The most elements in an input that may be a setting, such as a list of axes."""


class NotConstantError(NnkilnError):
    """A value that decides a rank or an attribute is known only at run time."""

    def __init__(self, value: Value, cause: str = "it decides a rank or an attribute") -> None:
        super().__init__(f"{cause}, but is not known until the model runs")
        self.value = value
        self.inputs: list[str] = []
        """The model's inputs that the value is computed from."""

    def __reduce__(self) -> tuple[type[NnkilnError], tuple[str]]:
        """Pickle as a plain `NnkilnError`: the message without the graph."""
        return NnkilnError, (str(self),)

    def blame(self, inputs: Mapping[str, Value]) -> None:
        """Record which of the model's `inputs` the value depends on, and add the way out."""
        sources = set(in_order([self.value.node]))
        used = {name: x for name, x in inputs.items() if x.node in sources and not x.node.is_static}
        self.inputs = list(used)
        self.args = ("\n  ".join((str(self), *self._hints(used))),)

    def _hints(self, used: Mapping[str, Value]) -> list[str]:
        if not used:
            return ["it follows from sizes that vary: give --dim one number for each of them"]
        if self._is_setting(used, (ops.View, ops.Assembly, ops.Elementwise, ops.Gather)):
            return [f"if it is the same on every run, pin it: {_pins(used)}"]
        return [
            f"it is computed from the data in {short_list(list(used))}",
            "it has to be the same on every run: make it a constant of the model",
        ]

    def _is_setting(self, used: Mapping[str, Value], steps: tuple[type[ops.Op], ...]) -> bool:
        """Whether only `steps` lead to the value from a few numbers. Data is never to be pinned."""
        nodes = in_order([self.value.node], lambda node: node.is_static)
        if not all(isinstance(node.op, (*steps, ops.Input)) for node in nodes):
            return False
        is_direct = all(isinstance(node.op, ops.View | ops.Cast | ops.Input) for node in nodes)
        is_short = all(x.type.max_size <= _MAX_SETTING and x.rank <= 2 for x in used.values())
        return is_short and (is_direct or not any(x.type.is_float for x in used.values()))


class UnboundedError(NotConstantError):
    """A length that the data decides has no bound."""

    def __init__(self, value: Value, what: str = "a length") -> None:
        super().__init__(value)
        self.args = (f"the data decides {what}, and nothing in the model bounds it",)

    def _hints(self, used: Mapping[str, Value]) -> list[str]:
        hints = [
            "nnkiln plans all memory ahead of time: give a bound with --max-length N "
            "(in Python, max_length=N)",
            "a run that passes the bound stops with an error",
        ]
        if used and self._is_setting(used, (ops.View, ops.Cast)):
            hints.append(f"or, if it is the same on every run, pin it: {_pins(used)}")
        return hints


def numbers(value: Value) -> Array:
    """The contents of a value that must be a compile-time constant."""
    array = known(value)
    if array is None:
        raise NotConstantError(value)
    return array


def _pins(inputs: Mapping[str, Value]) -> str:
    return " ".join(f"--constant {shlex.quote(f'{name}=...')}" for name in inputs)
