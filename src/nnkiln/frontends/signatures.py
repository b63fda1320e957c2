"""Calls a rule by its signature: inputs by position, and attributes by keyword."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from inspect import Parameter, signature
from typing import Any, TypeAlias

from nnkiln.ir.values import Value

Definition: TypeAlias = Callable[..., Value | Sequence[Value]]


class Group:
    """The base of a keyword-only dataclass of attributes that several operators share.

    A rule with a parameter of such a type takes each field as an attribute, and gets them as one.
    """


@cache
def parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """The parameters by name, with the fields of each group in its place."""
    found: dict[str, Parameter] = {}
    for name, parameter in _declared(function).items():
        found |= parameters(parameter.annotation) if _is_group(parameter) else {name: parameter}
    return found


def inputs_of(rule: Definition, count: int) -> list[Parameter] | None:
    """The parameter that takes each of `count` inputs, or None if they are too few or too many."""
    single = [p for p in parameters(rule).values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    variadic = [p for p in parameters(rule).values() if p.kind is p.VAR_POSITIONAL]
    taken = (single + variadic * count)[:count]
    fits = len(taken) == count and all(p.default is not p.empty for p in single[count:])
    return taken if fits else None


def missing(rule: Callable[..., Any], given: Container[str]) -> str | None:
    """The first attribute that has no default and is not given."""
    named = (p for p in parameters(rule).values() if p.kind is p.KEYWORD_ONLY)
    return next((p.name for p in named if p.default is p.empty and p.name not in given), None)


def call(rule: Definition, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Value]:
    """Call `rule` with the attributes that it takes. The caller has refused any that matter."""
    results = rule(*inputs, **keywords(rule, attributes))
    return [results] if isinstance(results, Value) else list(results)


def keywords(function: Callable[..., Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that `function` takes, with those of each group gathered into one."""
    found = {}
    for name, parameter in _declared(function).items():
        if _is_group(parameter):
            found[name] = parameter.annotation(**keywords(parameter.annotation, attributes))
        elif parameter.kind is parameter.KEYWORD_ONLY and name in attributes:
            found[name] = attributes[name]
    return found


@cache
def _declared(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    return signature(function, eval_str=True).parameters


def _is_group(parameter: Parameter) -> bool:
    return isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Group)
