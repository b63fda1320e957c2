"""The import options, which are the same for every format."""

from __future__ import annotations

import difflib
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from nnkiln.support.errors import MAX_LISTED, NnkilnError, require, short_list
from nnkiln.support.limits import MAX_ELEMENTS
from nnkiln.support.options import option

T = TypeVar("T")

EVERY_TENSOR = _WILDCARD = "*"


def _each(convert: Callable[[Any], T]) -> Callable[[Any], dict[str, T]]:
    return lambda entries: {name: convert(value) for name, value in dict(entries).items()}


def _shape(sizes: Iterable[Any]) -> tuple[int | str, ...]:
    if isinstance(sizes, str):
        raise TypeError
    return tuple(size if isinstance(size, str) else operator.index(size) for size in sizes)


def _bounds(span: Any) -> tuple[int, int]:
    low, high = span if isinstance(span, Iterable) else (span, span)
    return operator.index(low), operator.index(high)


def _length(given: Any) -> int:
    if isinstance(given, bool) or not 0 < operator.index(given) < MAX_ELEMENTS:
        raise ValueError
    return operator.index(given)


def _name(given: Any) -> str:
    if not isinstance(given, str):
        raise TypeError
    return given


def _names(given: Any) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    if not all(isinstance(name, str) for name in names):
        raise TypeError
    return tuple(map(str, names))


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    input_shapes: Mapping[str, Sequence[int | str]] = option(
        {},
        "An input's shape, in place of the file's. A word names a size.",
        "NAME=1,3,224,224",
        flag="--input-shape",
        convert=_each(_shape),
        example="{'x': (1, 3, 224, 224)}",
    )
    dims: Mapping[str, tuple[int, int]] = option(
        {},
        "The bounds of a named size, or one number to fix it.",
        "NAME=1..512",
        flag="--dim",
        convert=_each(_bounds),
        example="{'seq': (1, 512)}",
    )
    max_length: int | None = option(
        None,
        "A bound for each length that the data decides. A run stops if it passes it.",
        "N",
        convert=_length,
        example="2000",
    )
    constants: Mapping[str, Any] = option(
        {},
        "Pin an input to a number, a list or an array.",
        "NAME=VALUE",
        flag="--constant",
        convert=dict,
        example="{'sr': 16000}",
    )
    state: Mapping[str, str] = option(
        {},
        "Feed an output back into an input, starting from zeros or empty. A * pairs many.",
        "INPUT=OUTPUT",
        convert=_each(str),
        example="{'h': 'h_next'}",
    )
    stream: str | None = option(
        None,
        "Take the signal along this named size in blocks, which --dim sizes, and keep its history.",
        "DIM",
        convert=_name,
        example="'time'",
    )
    last_position: Sequence[str] = option(
        (),
        "Compute only the last position of an output, such as a decoder's logits.",
        "OUTPUT",
        convert=_names,
        example="['logits']",
    )
    output_tensors: Sequence[str] = option(
        (),
        "Make an inner tensor an output too; '*' is all of them.",
        "NAME",
        flag="--output-tensor",
        convert=_names,
        example="['conv1', 'pool5']",
    )
    prototxt: Path | None = option(
        None, "Caffe: the definition, if it is not beside the model.", "FILE", convert=Path
    )
    signature: str | None = option(None, "TFLite: the signature to take.", "NAME")
    rounding: Literal["litert", "tflite-micro"] = option(
        "litert", "TFLite: whose integer kernels to match bit for bit."
    )

    @property
    def names_tensors(self) -> bool:
        of_inputs = self.input_shapes or self.constants or self.state
        return bool(of_inputs or self.output_tensors or self.last_position)

    @property
    def has_patterns(self) -> bool:
        return any(_WILDCARD in name for name in self.state)

    def expanded(self, inputs: Sequence[str], outputs: Sequence[str]) -> Self:
        """A copy in which each pattern in `state` is replaced by the pairs that it matches."""
        pairs = {name: source for name, source in self.state.items() if name in inputs}
        for pattern, source in self.state.items():
            if _WILDCARD not in pattern or pattern in inputs:
                pairs[pattern] = source
            else:
                pairs = _matching(pattern, source, inputs, outputs) | pairs
        return replace(self, state=pairs)

    def renamed(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Self:
        """A copy with inputs and outputs renamed by these maps, in every option that names them."""

        def by_input(flag: str, given: Mapping[str, T]) -> dict[str, T]:
            entries: dict[str, T] = {}
            for alias, value in given.items():
                name = inputs.get(alias, alias)
                require(name not in entries, f"{flag} is given twice for input '{name}'")
                entries[name] = value
            return entries

        state = {name: outputs.get(source, source) for name, source in self.state.items()}
        return replace(
            self,
            input_shapes=by_input("--input-shape", self.input_shapes),
            constants=by_input("--constant", self.constants),
            state=by_input("--state", state),
            output_tensors=tuple(outputs.get(name, name) for name in self.output_tensors),
            last_position=tuple(outputs.get(name, name) for name in self.last_position),
        )


def _matching(
    pattern: str, source: str, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, str]:
    """An input for which there is no output stays an input, as a cross-attention cache may."""
    flag = f"--state '{pattern}={source}'"
    require(
        pattern.count(_WILDCARD) == source.count(_WILDCARD) == 1,
        f"{flag} needs one * on each side",
        "write it like 'past_key_values.*=present.*'",
    )
    expression = re.compile("(.*)".join(map(re.escape, pattern.split(_WILDCARD))), re.DOTALL)
    matches = filter(None, map(expression.fullmatch, inputs))
    pairs = {match[0]: source.replace(_WILDCARD, match[1]) for match in matches}
    pairs = {name: output for name, output in pairs.items() if output in outputs}
    require(
        pairs,
        f"{flag} pairs no input with an output",
        f"the inputs: {short_list(inputs, len(inputs))}",
        f"the outputs: {short_list(outputs, len(outputs))}",
    )
    return pairs


def check_names(flag: str, given: Iterable[str], names: Sequence[str], kind: str) -> None:
    """Refuse an option that names what the model does not have."""
    for name in given:
        if name not in names:
            near = difflib.get_close_matches(name, names, MAX_LISTED, cutoff=0)
            listed = short_list(names if len(names) <= MAX_LISTED else near, len(names))
            raise NnkilnError(
                f"{flag} names '{name}', but the model has no such {kind}", f"its {kind}s: {listed}"
            )
