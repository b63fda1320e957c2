"""A C++ class with the interface of nnc's `NNModel`, over the generated C."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.package.unit import TensorArgument, Unit
from nnkiln.ir.sizes import bounds
from nnkiln.support.errors import require

MAX_DIMS = 8


@dataclass(frozen=True)
class Accessors(TensorArgument):
    """The setters of an input, or the getters of an output."""

    suffix: str
    """What follows `set` or `get` in their names."""

    @property
    def type(self) -> str:
        return "Tensor" if self.element == "float" else f"TensorOf<{self.element}>"

    @property
    def setter_types(self) -> list[str]:
        """The tensor's own type. A quantised input also takes floats, and converts them."""
        return [self.type, "Tensor"] if self.is_quantized else [self.type]

    @property
    def getter_types(self) -> dict[str, str]:
        """For each getter, the start of its name and its result. The first does not convert."""
        if self.is_quantized:
            return {"getQuantized": self.type, "get": "Tensor"}
        return {"get": self.type}

    @property
    def bounds(self) -> list[tuple[int, int]]:
        return list(map(bounds, self.port.type.shape))

    @property
    def note(self) -> str:
        return f"The tensor '{self.port.name}', {self.port.type}."


@dataclass(frozen=True)
class Wrapper:
    unit: Unit
    main_output: str | None
    """The name of the output that `getOutput` returns, if there is such a method."""
    namespace: str | None

    def __post_init__(self) -> None:
        for port in (*self.unit.program.model.inputs, *self.unit.program.model.outputs):
            require(
                port.type.rank <= MAX_DIMS,
                f"'{port.name}' is {port.type}, but a C++ Shape has {MAX_DIMS} axes",
                "use --lang c, which C++ can call too",
            )

    @cached_property
    def inputs(self) -> list[Accessors]:
        return _accessors(self.unit.variables["inputs"])

    @cached_property
    def outputs(self) -> list[Accessors]:
        return _accessors(self.unit.variables["outputs"])


def _accessors(tensors: Iterable[TensorArgument]) -> list[Accessors]:
    """As in nnc, each byte of a name that is no letter or digit becomes `_`."""
    found: dict[str, Accessors] = {}
    for tensor in tensors:
        name = tensor.port.name.encode(errors="surrogatepass")
        plain = re.sub(rb"[^A-Za-z0-9]", b"_", name).decode()
        suffix, repeat = f"_{plain}", 0
        while suffix in found:
            repeat += 1
            suffix = f"_{plain}_{repeat}"
        found[suffix] = Accessors(tensor.label, tensor.name, tensor.port, suffix)
    return list(found.values())
