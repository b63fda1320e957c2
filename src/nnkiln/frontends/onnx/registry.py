"""The table of rules. A rule is a function whose signature is its operator's schema.

Inputs are passed by position, omitted ones as the parameter's default. Attributes are passed by
name, in lower case; one that the signature lacks is an error. A `bool` one has to be 0 or 1, since
runtimes disagree on other numbers.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from nnkiln.frontends.onnx.arguments import Site, flag
from nnkiln.ir.values import Value
from nnkiln.support.errors import located, require

FIRST_OPSET = 7

Definition: TypeAlias = Callable[..., Value | Sequence[Value]]
D = TypeVar("D", bound=Definition)


@dataclass(frozen=True)
class Rule:
    definition: Definition
    since: int
    limits: str
    """The rule's restrictions, for the table in `docs/operators.md`."""

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.definition).parameters

    @cached_property
    def readers(self) -> dict[str, Callable[[Value], Any]]:
        """The converter for each parameter that is annotated with a type from `arguments`."""
        hints = get_type_hints(self.definition, include_extras=True)
        return {
            name: option.__metadata__[0]
            for name, hint in hints.items()
            for option in (hint, *get_args(hint))
            if get_origin(option) is Annotated
        }

    def takes(self, attribute: str) -> bool:
        return attribute.lower() in self.parameters

    def __call__(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], site: Site
    ) -> list[Value]:
        named = {name.lower(): value for name, value in attributes.items()}
        if "site" in self.parameters:
            named["site"] = site
        left, positional = list(inputs), list[Any]()
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                require(None not in left, f"one of its {name} is omitted")
                positional, left = positional + left, []
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                given = left.pop(0) if left else None
                positional.append(self._argument(parameter, given, named))
            elif name not in named:
                has_default = parameter.default is not parameter.empty
                require(has_default, f"its attribute '{name}' is missing")
            elif isinstance(parameter.default, bool):
                named[name] = flag(name, named[name])
        require(not left, f"it has {len(inputs)} inputs, which is too many")
        results = self.definition(*positional, **named)
        return [results] if isinstance(results, Value) else list(results)

    def _argument(
        self, parameter: inspect.Parameter, given: Value | None, named: dict[str, Any]
    ) -> Any:
        found = named.pop(parameter.name, parameter.default)
        if given is None:
            require(found is not parameter.empty, f"its input '{parameter.name}' is missing")
            return found
        if parameter.name not in self.readers:
            return given
        with located(f"input '{parameter.name}'"):
            return self.readers[parameter.name](given)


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
