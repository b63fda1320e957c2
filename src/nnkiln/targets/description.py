"""What the compiler may know about a processor. It asks for these facts, never for a name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from nnkiln.ir.types import DType

_ALWAYS_PRESENT = {"x86_64": "SSE2", "aarch64": "ASIMD"}
"""For each architecture that Python runs on, NumPy's name for a feature that marks it."""


@dataclass(frozen=True)
class Dot:
    """An instruction that adds `depth` products of narrow integers to each int32 lane."""

    data: DType
    weights: DType
    depth: int
    helper: str
    load: str = "load_words"
    """The helper that loads a vector of weights for it."""
    cycles: float = 1
    """In units of the vector's own `cycles`."""


@dataclass(frozen=True, eq=False)
class Vector:
    """One width of register. Plain C is the vector of one lane."""

    lanes: int
    registers: int
    cycles: float = 0.5
    """How long one multiply-add or one load occupies the core."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The C types of `f32xN`, `i32xN` and `boolxN`."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The body of each primitive that `codegen/library/vector.h` declares, and of any function
    there that this vector does better. A body is an expression, or statements that end in `;`.
    The vector of one lane spells the prototypes of `scalar.h` that its dots need."""
    dots: tuple[Dot, ...] = ()
    """Best first."""


@dataclass(frozen=True, eq=False)
class Choice:
    """Targets that share one file, in which the code finds the best that its processor runs."""

    families: tuple[tuple[Target, ...], ...]
    """Best first. The members of a family have vectors of the same widths."""
    probe: str
    """C statements that ask the processor."""
    tests: Mapping[str, str]
    """For each feature, the C condition that tells, after `probe`, whether it can be used."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    vectors: tuple[Vector, ...]
    """Widest first, down to one lane."""
    architecture: str | None = None
    """As in the first part of a C compiler's target; None if the code suits any."""
    zig_flags: tuple[str, ...] = ()
    """What makes `zig cc` build for it, on a machine of another kind."""
    alignment: int = 64
    includes: tuple[str, ...] = ()
    features: Mapping[str, str] = field(default_factory=dict)
    """The instruction sets that it needs: the C compiler's name for each, and NumPy's."""
    features_macro: str | None = None
    """A macro that says they are on already, where not every compiler can be asked for them."""
    cache_bytes: int = 512 * 1024
    """The size of a core's own cache, on the small side for its family."""
    small_memory: bool = False
    """Whether the arena is kept small unless the user asks for speed."""
    small_code: bool = False
    """Whether to give up some speed for fewer and shorter kernels."""
    single_issue: bool = False
    """Whether instructions run one by one, so that a load costs time and a sum never waits."""
    spare_adders: bool = False
    """Whether additions run beside a full rate of multiply-adds, each with a number from memory."""
    tuned_for: tuple[str, int] | None = None
    """The vendor and the family, as CPUID has them, of the only cores on which it is the best."""
    freestanding: bool = False
    """Whether the code has to build without the headers of a C library too."""
    flush_denormals: tuple[str, str] | None = None
    """C statements that turn denormals off, keeping what they replace in `mode`, and restore it."""
    choice: Choice | None = None
    """With one, the other fields describe the last and least of its targets."""

    @property
    def lanes(self) -> int:
        return self.vectors[0].lanes

    def picked_here(self) -> Target:
        """The target whose code this processor would run."""
        families = self.choice.families if self.choice else ()
        members = [member for family in families for member in family]
        return next((member for member in members[:-1] if member.runs_here()), self)

    def suits_here(self) -> bool:
        return self.runs_here() and self.tuned_for in (None, _cores_here())

    def runs_here(self) -> bool:
        family = [_ALWAYS_PRESENT.get(self.architecture, "")] if self.architecture else []
        return all(
            __cpu_features__.get(feature, False) for feature in (*family, *self.features.values())
        )


def _cores_here() -> tuple[str, int] | None:
    """The vendor and the family of this processor, where Linux tells them."""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as about:
        if found := re.search(r"vendor_id\s*: (\w+)\ncpu family\s*: (\d+)", about.read(200)):
            return found[1], int(found[2])
    return None
