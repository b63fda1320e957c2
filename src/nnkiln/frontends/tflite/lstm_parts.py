"""The inputs of an LSTM, sorted by what they are for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.frontends.tflite.rules import Operand, require_rank
from nnkiln.support.errors import NnkilnError, require


@dataclass(frozen=True)
class LstmParts:
    """Each dictionary is keyed by gate: "i" (input), "f" (forget), "c" (cell), "o" (output)."""

    weights: dict[str, Operand]
    recurrent: dict[str, Operand]
    peepholes: dict[str, Operand]
    biases: dict[str, Operand]
    norms: dict[str, Operand]
    projection: Operand | None
    projection_bias: Operand | None
    output: Operand
    cell: Operand

    @classmethod
    def of(cls, inputs: Sequence[Operand | None]) -> LstmParts:
        """Sort the 19 or 23 inputs that follow the data input."""
        require(len(inputs) in (19, 23), f"it cannot take {len(inputs) + 1} inputs")
        weights, recurrent, biases, norms = (_by_gate("ifco", inputs[at:]) for at in (0, 4, 11, 19))
        peepholes = _by_gate("ifo", inputs[8:])
        projection, projection_bias, output, cell = inputs[15:19]
        order = "".join(weights)
        complete = order in ("ifco", "fco") and "".join(recurrent) == "".join(biases) == order
        if not (complete and output and cell and "".join(norms) in ("", order)):
            raise NnkilnError("some of its weights, biases or states are missing")
        require_rank(weights["f"].value, 2)
        for group, rank in ((weights, 2), (recurrent, 2), (biases, 1), (norms, 1), (peepholes, 1)):
            for part in group.values():
                require_rank(part.value, rank)
                fits = part.value.shape[0] == weights["f"].value.shape[0]
                require(fits, f"tensor '{part.name}' is {part.value.type}, unlike the other gates'")
        return cls(
            weights, recurrent, peepholes, biases, norms, projection, projection_bias, output, cell
        )

    @property
    def order(self) -> str:
        """The gates: "ifco", or "fco" if the input gate is 1 minus the forget gate (CIFG)."""
        return "".join(self.weights)


def _by_gate(letters: str, inputs: Sequence[Operand | None]) -> dict[str, Operand]:
    pairs = zip(letters, inputs, strict=False)
    return {letter: x for letter, x in pairs if x and x.value.type.size != 0}
