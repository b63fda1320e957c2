"""What the compiler may know about a processor. It asks for these facts, never for a name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nnkiln.ir.types import DType
from nnkiln.targets.host import host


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
    there that this vector does better. A body is an expression, or whole statements.
    The vector of one lane spells the prototypes of `scalar.h` that its dots need."""
    dots: tuple[Dot, ...] = ()
    """Best first."""


class Feature(NamedTuple):
    """An instruction set that not every processor of an architecture has."""

    attribute: str
    """Its name in the `target` attribute of gcc and clang."""
    flag: str
    """Its name in `Host.features`."""
    test: str = ""
    """The C condition, after the target's `probe`, that says whether it can be used."""


class Cores(NamedTuple):
    """One vendor's cores, up to the generation that brought the feature `before`."""

    vendor: str
    before: str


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
    linux_includes: tuple[str, ...] = ()
    features: tuple[Feature, ...] = ()
    probe: str = ""
    """C statements that ask the processor for its features."""
    attributes_if: tuple[str, str] | None = None
    """A preprocessor condition under which the `target` attribute is spelled otherwise, and how:
    `{}` stands for `attributes`, and an empty text for no attribute."""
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
    tuned_for: Cores | None = None
    """The only cores on which it is the best target."""
    freestanding: bool = False
    """Whether the code has to build without the headers of a C library too."""
    choice: tuple[tuple[Target, ...], ...] = ()
    """Targets that share one file, best first, in families whose vectors have the same widths.
    The other fields then describe the last and least of them."""

    @property
    def lanes(self) -> int:
        return self.vectors[0].lanes

    @property
    def attributes(self) -> str:
        """Its features, as the argument of a `target` attribute."""
        return ",".join(feature.attribute for feature in self.features)

    @property
    def static_zig_flags(self) -> tuple[str, ...]:
        """`zig_flags` for a program that needs nothing installed where it runs."""
        return tuple(flag.replace("-linux-gnu", "-linux-musl") for flag in self.zig_flags)

    def picked_here(self) -> Target:
        """The target whose code this processor would run."""
        members = [member for family in self.choice for member in family]
        return next((member for member in members[:-1] if member.runs_here()), self)

    def suits_here(self) -> bool:
        cores, here = self.tuned_for, host()
        is_tuned = not cores or (cores.vendor == here.vendor and cores.before not in here.features)
        return is_tuned and self.runs_here()

    def builds_here(self) -> bool:
        """Whether this machine's own C compiler makes code of its architecture."""
        return self.architecture in (None, host().architecture)

    def runs_here(self) -> bool:
        return self.builds_here() and all(x.flag in host().features for x in self.features)
