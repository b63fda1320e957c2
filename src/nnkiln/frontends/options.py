"""What a user can say about a model, whatever its format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from nnkiln.errors import NnkilnError, require

T = TypeVar("T")

EVERY_TENSOR = "*"
ROUNDINGS = ("litert", "tflite-micro")


@dataclass(frozen=True)
class Options:
    input_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """Shapes that override the file's. A string is a size that `dims` bounds, or a formula."""
    dims: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The lowest and the highest value of each named size. Equal ones fix it."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Inputs that are pinned to a value."""
    state: Mapping[str, str] = field(default_factory=dict)
    """For each input that is state, the output that is fed back into it."""
    output_tensors: Sequence[str] = ()
    """Inner tensors that are to be outputs too, or `EVERY_TENSOR`."""
    prototxt: Path | None = None
    """Caffe: the network's definition."""
    signature: str | None = None
    """TFLite: which of the model's signatures to take."""
    rounding: str = "litert"
    """TFLite: whose integer kernels to match bit for bit; one of `ROUNDINGS`."""

    @property
    def names_tensors(self) -> bool:
        return bool(self.input_shapes or self.constants or self.state or self.output_tensors)

    def renamed(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Options:
        """With these names of inputs and of outputs replaced wherever an option has them."""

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
        )


def check_names(flag: str, given: Iterable[str], names: Sequence[str], kind: str) -> None:
    """Refuse an option that names what the model does not have."""
    for name in given:
        if name not in names:
            listed = ", ".join(f"'{name}'" for name in names) or "none"
            raise NnkilnError(
                f"{flag} names '{name}', but the model has no such {kind}", f"its {kind}s: {listed}"
            )
