"""Cuts a model before what nnkiln does not support, if `--output-tensor` says where to end."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from nnkiln.frontends.options import EVERY_TENSOR
from nnkiln.ir import tracing
from nnkiln.support.errors import require

T = TypeVar("T", bound=Hashable)


class Step(NamedTuple, Generic[T]):
    reads: Sequence[T]
    writes: Sequence[T]
    is_supported: bool


class Cut(Generic[T]):
    """The part of a graph that depends on no unsupported step. Each tensor has one writer."""

    def __init__(
        self, inputs: Iterable[T], steps: Iterable[Step[T]], name_of: Callable[[T], str]
    ) -> None:
        self.keeps: list[bool] = []
        """For each step, whether it is in the part."""
        self._name_of = name_of
        self._lost: set[T] = set()
        self._computed: dict[str, T] = {}
        self._border: dict[str, None] = {}
        """The tensors that the rest reads of the part, but for inputs and constants."""
        given, varying = set(inputs), set[T]()
        for reads, writes, is_supported in steps:
            self.keeps.append(is_supported and self._lost.isdisjoint(reads))
            if not self.keeps[-1]:
                self._lost.update(writes)
                self._border |= dict.fromkeys(name_of(x) for x in reads if x in varying)
                continue
            self._computed |= {name_of(x): x for x in writes}
            if any(x in given or x in varying for x in reads):
                varying.update(filter(name_of, writes))

    def outputs(self, own: Sequence[T], wanted: Collection[str], *refusal: str) -> list[T]:
        """Those of the model's `own` outputs that are left, and then the `wanted` tensors.

        Unless it is asked for tensors of the part, this raises `refusal` with that way out.
        """
        names = [name for name in dict.fromkeys(wanted) if name != EVERY_TENSOR]
        absent = [name for name in names if name not in self._computed]
        hints = [f"--output-tensor '{name}' is not computed before these" for name in absent]
        require(names and not absent, *refusal, *hints, self._way_out())
        if lost := [f"'{self._name_of(x)}'" for x in own if x in self._lost]:
            tracing.warn(f"it is cut before what is not supported, and lacks {', '.join(lost)}")
        left = [x for x in own if x not in self._lost]
        return left + [self._computed[name] for name in names if self._computed[name] not in left]

    def _way_out(self) -> str:
        if not self._border:
            return "nothing that these read is computed before them; look for another variant of it"
        flags = " ".join(f"--output-tensor {shlex.quote(name)}" for name in self._border)
        return f"to compile the part before these, and do the rest in your own code, add {flags}"
