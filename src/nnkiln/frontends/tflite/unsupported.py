"""Refuses a model that uses what nnkiln does not support, or cuts it before that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnkiln.frontends.cutting import Cut, Step
from nnkiln.frontends.tflite.rules import FORMS, form_of
from nnkiln.frontends.tflite.schema import File, Operator, Subgraph, Tensor
from nnkiln.support.errors import require

_RECONVERT = "if you have its source, convert it with builtin operators and numeric tensors only"


def supported_part(file: File, main: Subgraph, wanted: Sequence[str]) -> Subgraph:
    """`main` if all of it is supported, and else the part that leads up to the `wanted` tensors."""
    missing = _missing(file.reachable(main))
    if not missing:
        return main
    message = f"the model uses what nnkiln does not support: {'; '.join(missing)}"

    def step(operator: Operator) -> Step[Tensor]:
        is_supported = _has_rule(operator) and not any(t.unsupported for t in operator.tensors)
        is_supported = is_supported and not _missing(file.called_by(operator))
        return Step([t for t in operator.inputs if t], operator.outputs, is_supported)

    inputs = tuple(tensor for tensor in main.inputs if not tensor.unsupported)
    cut = Cut(inputs, map(step, main.operators), lambda tensor: tensor.name)
    steps = list(zip(main.operators, cut.keeps, strict=True))
    kept = tuple(operator for operator, is_kept in steps if is_kept)
    used = {tensor for operator in kept for tensor in operator.tensors}
    handles = {t for operator in kept if operator.name == "VAR_HANDLE" for t in operator.outputs}
    state = handles | {tensor for tensor in used if tensor.is_variable}
    for operator in (operator for operator, is_kept in steps if not is_kept):
        inner = (other for graph in file.called_by(operator) for other in graph.operators)
        require(
            state.isdisjoint(operator.inputs) and all(x.name != "VAR_HANDLE" for x in inner),
            message,
            _RECONVERT,
            "it cannot be cut before these, since the rest may change its state",
        )
    outputs = cut.outputs(main.outputs, wanted, message, _RECONVERT)
    numeric = tuple(tensor for tensor in outputs if not tensor.unsupported)
    return replace(main, inputs=inputs, outputs=numeric, operators=kept)


def _has_rule(operator: Operator) -> bool:
    return operator.name in FORMS[form_of(operator)]


def _missing(subgraphs: Sequence[Subgraph]) -> list[str]:
    """A description of every unsupported operator and tensor type."""
    known = {name for rules in FORMS.values() for name in rules}
    operators = {
        f"{form_of(operator)} {operator.name}" if operator.name in known else operator.name
        for graph in subgraphs
        for operator in graph.operators
        if not _has_rule(operator)
    }
    examples = {t.unsupported: t.name for graph in subgraphs for t in graph.uses if t.unsupported}
    missing = [f"operators {', '.join(sorted(operators))}"] if operators else []
    return missing + [f"{kind} (tensor '{name}')" for kind, name in examples.items()]
