"""The table of rules. A rule is a function whose signature is its operator's schema.

Inputs are passed by position, omitted ones as the parameter's default. Attributes are passed by
name, in lower case; one that the signature lacks is an error. A `bool` one has to be 0 or 1, since
runtimes disagree on other numbers. An input whose type admits None may be omitted.

Where the `onnx` package has a schema for the operator, a node is checked against that as well.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

from nnkiln.frontends import signatures
from nnkiln.frontends.onnx.arguments import Site, flag
from nnkiln.ir.values import Value
from nnkiln.nn.lists import Datum, Listed
from nnkiln.support.errors import located, require

FIRST_OPSET = 7
MICROSOFT = "com.microsoft"
"""The domain of onnxruntime's own operators."""

Definition: TypeAlias = Callable[..., Datum | Sequence[Datum]]
D = TypeVar("D", bound=Definition)


@dataclass(frozen=True)
class Rule:
    definition: Definition
    since: int
    limits: str
    """The rule's restrictions, for the table in `docs/operators.md`."""
    is_extension: bool = False
    """Whether the rule also serves where the standard has no such operator."""
    without: Collection[str] = ()
    """Keywords of the definition that are not attributes of this operator."""

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return signatures.parameters(self.definition)

    def takes(self, attribute: str) -> bool:
        return attribute.lower() in self.parameters

    def keyword(self, attribute: str) -> inspect.Parameter | None:
        """The parameter for an attribute of an operator that has no schema but this signature."""
        found = self.parameters.get(attribute.lower())
        is_keyword = found is not None and found.kind is found.KEYWORD_ONLY
        return found if is_keyword and attribute.lower() not in ("site", *self.without) else None

    def __call__(
        self, inputs: Sequence[Datum | None], attributes: Mapping[str, Any], site: Site
    ) -> list[Datum]:
        named = {name.lower(): value for name, value in attributes.items()}
        named["site"] = site
        left, positional = list(inputs), list[Any]()
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                require(None not in left, f"one of its {name} is omitted")
                positional, left = positional + [_argument(parameter, x, named) for x in left], []
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                given = left.pop(0) if left else None
                positional.append(_argument(parameter, given, named))
            elif name in named and isinstance(parameter.default, bool):
                named[name] = flag(name, named[name])
        absent = signatures.missing(self.definition, named)
        require(not absent, f"its attribute '{absent}' is missing")
        is_taken = all(x is None for x in left)
        require(is_taken, f"it has {len(inputs)} inputs, which is too many")
        results = self.definition(*positional, **signatures.keywords(self.definition, named))
        return [results] if isinstance(results, Datum) else list(results)


def _argument(parameter: inspect.Parameter, given: Datum | None, named: Mapping[str, Any]) -> Any:
    """An input, converted if its type is one from `arguments`; or else the attribute or default."""
    if given is None:
        found = named.get(parameter.name, parameter.default)
        if found is parameter.empty and NoneType in get_args(parameter.annotation):
            return None
        require(found is not parameter.empty, f"its input '{parameter.name}' is missing")
        return found
    options = (parameter.annotation, *get_args(parameter.annotation))
    if not isinstance(given, Value):
        require(Listed in options, f"its input '{parameter.name}' is a sequence, not a tensor")
        return given
    is_list = Listed in options and Value not in options
    require(not is_list, f"its input '{parameter.name}' is a tensor, not a sequence")
    for option in options:
        if get_origin(option) is Annotated:
            with located(f"input '{parameter.name}'"):
                return option.__metadata__[0](given)
    return given


RULES: dict[tuple[str, str], list[Rule]] = {}
"""Keyed by domain and name."""


def onnx_op(
    *names: str,
    domain: str = "",
    since: int = 1,
    limits: str = "",
    is_extension: bool = False,
    without: Collection[str] = (),
) -> Callable[[D], D]:
    """Make a function the rule for these operators, from opset `since` until a later rule's."""

    def register(definition: D) -> D:
        rule = Rule(definition, since, limits, is_extension or bool(domain), without)
        for name in names:
            RULES.setdefault((domain, name), []).append(rule)
        return definition

    return register


def find_rule(name: str, opset: int, domain: str = "") -> Rule | None:
    """A domain that the model does not import has opset 0, and is read in its first version."""
    opset = max(opset, 1 if domain else FIRST_OPSET)
    rules = [rule for rule in RULES.get((domain, name), ()) if rule.since <= opset]
    return max(rules, key=lambda rule: rule.since, default=None)
