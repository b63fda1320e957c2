"""The table of rules. A rule is a function whose signature is its operator's schema.

Inputs are passed by position, omitted ones as the parameter's default. Attributes are passed by
name, in lower case; one that the signature lacks is an error. A `bool` one has to be 0 or 1, since
runtimes disagree on other numbers.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args, get_origin

from nnkiln.frontends import signatures
from nnkiln.frontends.onnx.arguments import Site, flag
from nnkiln.frontends.signatures import Definition
from nnkiln.ir.values import Value
from nnkiln.support.errors import located, require

FIRST_OPSET = 7

D = TypeVar("D", bound=Definition)


@dataclass(frozen=True)
class Rule:
    definition: Definition
    since: int
    limits: str
    """The rule's restrictions, for the table in `docs/operators.md`."""

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return signatures.parameters(self.definition)

    def takes(self, attribute: str) -> bool:
        return attribute.lower() in self.parameters

    def __call__(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], site: Site
    ) -> list[Value]:
        named = {name.lower(): value for name, value in attributes.items()}
        named["site"] = site
        left, positional = list(inputs), list[Any]()
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                require(None not in left, f"one of its {name} is omitted")
                positional, left = positional + left, []
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                given = left.pop(0) if left else None
                positional.append(_argument(parameter, given, named))
            elif name in named and isinstance(parameter.default, bool):
                named[name] = flag(name, named[name])
        absent = signatures.missing(self.definition, named)
        require(not absent, f"its attribute '{absent}' is missing")
        require(not left, f"it has {len(inputs)} inputs, which is too many")
        return signatures.call(self.definition, positional, named)


def _argument(parameter: inspect.Parameter, given: Value | None, named: Mapping[str, Any]) -> Any:
    """An input, converted if its type is one from `arguments`; or else the attribute or default."""
    if given is None:
        found = named.get(parameter.name, parameter.default)
        require(found is not parameter.empty, f"its input '{parameter.name}' is missing")
        return found
    for option in (parameter.annotation, *get_args(parameter.annotation)):
        if get_origin(option) is Annotated:
            with located(f"input '{parameter.name}'"):
                return option.__metadata__[0](given)
    return given


RULES: dict[str, list[Rule]] = {}


def onnx_op(*names: str, since: int = FIRST_OPSET, limits: str = "") -> Callable[[D], D]:
    """Make a function the rule for these operators, from opset `since` until a later rule's."""

    def register(definition: D) -> D:
        for name in names:
            RULES.setdefault(name, []).append(Rule(definition, since, limits))
        return definition

    return register


def find_rule(name: str, opset: int) -> Rule | None:
    rules = [rule for rule in RULES.get(name, ()) if rule.since <= max(opset, FIRST_OPSET)]
    return max(rules, key=lambda rule: rule.since, default=None)
