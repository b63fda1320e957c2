"""The table of rules, each of which builds one type of layer out of core ops.

A rule's positional parameters are the layer's bottoms. Its keyword parameters are the fields of
the layer's section, with Caffe's defaults, and any of these that it asks for:

- `weights`: the layer's `Weights`.
- `tops`: how many tops the layer has.
- `variables`: the model's `Variables`, for state.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from nnkiln.ir.values import Value
from nnkiln.support.errors import NnkilnError, require

Build = TypeVar("Build", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Rule:
    build: Callable[..., Value | Sequence[Value]]
    section: str | None
    note: str

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.build)

    def asks_for(self, name: str) -> bool:
        return name in self.signature.parameters

    def __call__(self, bottoms: Sequence[Value], fields: dict[str, Any]) -> Sequence[Value]:
        for name in fields:
            require(self.asks_for(name), f"'{name}' in {self.section} is not supported")
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
                require(name in fields, f"it needs '{name}' in its {self.section}")
        try:
            self.signature.bind(*bottoms, **fields)
        except TypeError as error:
            raise NnkilnError(f"it cannot take {len(bottoms)} bottom(s)") from error
        tops = self.build(*bottoms, **fields)
        return [tops] if isinstance(tops, Value) else tops


RULES: dict[str, Rule] = {}


def caffe_layer(type: str, section: str | None = None, note: str = "") -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        RULES[type] = Rule(build, section, note)
        return build

    return register
