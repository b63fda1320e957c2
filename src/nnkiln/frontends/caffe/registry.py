"""The table of rules, each of which builds one type of layer out of core ops.

A rule's positional parameters are the layer's bottoms. Its keyword parameters are the fields of
the layer's section, with Caffe's defaults, and any of these that it asks for:

- `weights`: the layer's `Weights`.
- `tops`: how many tops the layer has.
- `variables`: the model's `Variables`, for state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nnkiln.frontends import signatures
from nnkiln.frontends.signatures import Definition
from nnkiln.ir.values import Value
from nnkiln.support.errors import require

Build = TypeVar("Build", bound=Definition)


@dataclass(frozen=True)
class Rule:
    build: Definition
    section: str | None
    note: str

    def asks_for(self, name: str) -> bool:
        return name in signatures.parameters(self.build)

    def __call__(self, bottoms: Sequence[Value], fields: dict[str, Any]) -> Sequence[Value]:
        for name in fields:
            require(self.asks_for(name), f"'{name}' in {self.section} is not supported")
        absent = signatures.missing(self.build, fields)
        require(not absent, f"it needs '{absent}' in its {self.section}")
        fits = signatures.inputs_of(self.build, len(bottoms)) is not None
        require(fits, f"it cannot take {len(bottoms)} bottom(s)")
        return signatures.call(self.build, bottoms, fields)


RULES: dict[str, Rule] = {}


def caffe_layer(type: str, section: str | None = None, note: str = "") -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        RULES[type] = Rule(build, section, note)
        return build

    return register
