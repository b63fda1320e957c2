"""What the compiler may know about a target: its instruction set, its machine and its toolchain.

The rest of the compiler asks for these facts, and never for a target's name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nnkiln.ir.types import DType
from nnkiln.targets.host import host

SMALL_WEIGHT = 64
"""Two products of such weights and unsigned bytes fit int16. Quantisers call it reduced range."""


@dataclass(frozen=True)
class Dot:
    """An instruction that adds `depth` products of narrow numbers to each 32-bit lane."""

    data: DType
    weights: DType
    depth: int
    helper: str
    load: str = "load_words"
    """The helper that loads a vector of weights for it."""
    cost: float = 1
    """Its time, as a multiple of that of a float multiply-add of the same width."""
    needs_small_weights: bool = False
    """Whether it saturates unless the weights are within `SMALL_WEIGHT`."""
    is_bfloat16: bool = False
    """Whether its operands are the bits of bfloat16 numbers, which it sums in float32."""
    interleaved: int = 1
    """How many columns have their weights in one load, byte by byte in turn. Each column's are
    then picked out and widened by one instruction."""
    needs_headroom: bool = False
    """Whether the second of two interleaved columns is not picked out. A halfword then counts as
    `256 * second + first`, and the first column's sum is taken off at the end."""
    parts: int = 1
    """Into how many registers each operand is widened, by one instruction for each."""
    takes_remainder: bool = False
    """Whether a last step may have fewer than `depth` terms. Otherwise the data is padded."""
    scalar_sums: int = 0
    """If it sums across the vector into a scalar register, how many of those it can reach. Its
    data is then a whole vector of `depth` terms, and each lane takes an instruction."""

    @property
    def takes_any_weights(self) -> bool:
        """Whether they may be computed at run time."""
        return not self.needs_small_weights and self.interleaved == 1


@dataclass(frozen=True, eq=False)
class Vector:
    """One width of register. Plain C is the vector of one lane."""

    lanes: int
    registers: int
    types: Mapping[str, str] = field(default_factory=dict)
    """The C types of `f32xN`, `i32xN` and `boolxN`."""
    intrinsics: Mapping[str, str] = field(default_factory=dict)
    """The body of each primitive that `backend/c/helpers/vector.h` declares, and of any
    helper there that it overrides. A body is an expression, or whole statements.
    The vector of one lane defines the prototypes of `scalar.h` that its dots need."""
    dots: tuple[Dot, ...] = ()
    """Best first."""
    embeds_broadcasts: bool = False
    """Whether a float multiply-add can take one operand from a scalar in memory."""
    multiplies_and_adds: bool = True
    """Whether one instruction adds a product of integers to a sum."""
    float_registers: int = 0
    """If floats have registers of their own, how many."""
    max_offset: int | None = None
    """How far a load reaches from its pointer, if that is little: in bytes for one lane, and in
    the elements that it loads for a vector."""

    @property
    def integer_dots(self) -> list[Dot]:
        return [dot for dot in self.dots if not dot.is_bfloat16]

    @property
    def permutes(self) -> bool:
        """Whether one instruction takes each lane from any lane of another vector."""
        return "f32xN_permute" in self.intrinsics


class Feature(NamedTuple):
    """An extension that not every processor of an architecture has."""

    attribute: str
    """Its name in the `target` attribute of gcc and clang; empty if only assembly uses it."""
    flag: str
    """Its name in `Host.features`."""
    test: str = ""
    """The C condition, after the instruction set's `probe`, that says whether it can be used."""


class Requirement(NamedTuple):
    """Instructions that only the compiler's flags can enable, and without which a build stops."""

    condition: str
    """For the preprocessor."""
    message: str


class Cores(NamedTuple):
    """One vendor's cores, up to the generation that brought the feature `before`."""

    vendor: str
    before: str


@dataclass(frozen=True, eq=False)
class InstructionSet:
    """The instructions that code may use, and how to enable them in C."""

    vectors: tuple[Vector, ...]
    """Widest first, down to one lane."""
    architecture: str | None = None
    """As in the first part of a C compiler's target; None if the code suits any."""
    alignment: int = 64
    """The alignment of every buffer, in bytes."""
    loads_halves: bool = False
    """Whether one instruction converts a vector of float16 to float32."""
    slow_signed_bytes: bool = False
    """Whether loading a signed byte takes one instruction more than loading an unsigned one."""
    includes: tuple[str, ...] = ()
    prologue: tuple[str, ...] = ()
    """Paragraphs of C that follow the includes: what some compilers and systems need besides."""
    features: tuple[Feature, ...] = ()
    requirement: Requirement | None = None
    probe: str = ""
    """C statements that ask the processor for its features."""
    attributes_if: tuple[tuple[str, str], ...] = ()
    """Preprocessor conditions, each with the `target` attribute to write instead where it holds. In
    that, `{}` stands for `attributes`. An empty text means no attribute."""

    @property
    def attributes(self) -> str:
        """Its features, as the argument of a `target` attribute."""
        return ",".join(feature.attribute for feature in self.features if feature.attribute)


@dataclass(frozen=True, eq=False)
class Machine:
    """The numbers of a typical core, for the cost model. They never change what code computes.

    `python -m benchmarks.fit` fits the times and the bandwidths to the machine that it runs on.
    """

    cycles: Mapping[int, float]
    """How long one multiply-add or one load occupies the core, by its number of lanes."""
    cache_bytes: int = 512 * 1024
    """The size of a core's own cache, on the small side for its family."""
    first_level_bytes: int = 24 * 1024
    """How much of the first-level cache a kernel can count on."""
    line_bytes: int = 64
    latency: int = 4
    """Cycles before an accumulator can take its next term."""
    loop_cycles: float = 0.3
    tile_cycles: float = 12
    """What one iteration of an inner loop, and one tile, cost beyond their work."""
    shuffle_cycles: float = 1
    second_level_load: float = 2.5
    """The time of a load from the core's own cache, relative to one from the first level."""
    far_line_cycles: float = 3
    """The wait for a line of the core's own cache that was not fetched ahead."""
    overlap: float = 0.1
    """If loads and arithmetic run side by side, the share of the shorter time that still shows."""
    cache_bandwidth: float = 24
    memory_bandwidth: float = 10
    """Bytes a cycle, from the core's own cache and from beyond it."""
    write_cost: float = 2
    """The time of a byte that is written, which goes both ways, relative to one that is read."""
    memory_overlap: float = 0.4
    """As `overlap`, for a kernel's work and the time that its data takes to arrive."""
    call_cycles: float = 20
    division_cycles: float = 5
    """On a core of single issue, the time to find a row whose address has no constant stride."""
    fetch_cycles: float = 0.5
    """What an instruction costs when it first runs, and comes from a cache of data."""
    instructions_a_percent: float = 300
    """How many instructions a kernel may grow by to become 1% faster."""
    small_memory: bool = False
    """Whether the arena is kept small unless the user asks for speed."""
    small_code: bool = False
    """Whether to give up some speed for fewer and shorter kernels."""
    single_issue: bool = False
    """Whether instructions run one by one, so that loads cost time and latency does not."""
    spare_adders: bool = False
    """Whether separate units can add, with a memory operand, while multiply-adds run at peak."""
    common_panel: int = 0
    """If set, weights are packed in panels of so many columns wherever that costs little, so that
    other variants in the same file can read them too."""
    tuned_for: Cores | None = None
    """If set, `native` picks this target only on these cores."""

    def side_by_side(self, computing: float, waiting: float) -> float:
        """The cycles of a kernel that computes while its data arrives."""
        return max(computing, waiting) + self.memory_overlap * min(computing, waiting)


class Operations(NamedTuple):
    """A number for each kind of operation that takes room in the code."""

    loops: float = 0
    accesses: float = 0
    integers: float = 0
    floats: float = 0
    arguments: float = 0
    """Of calls, and the entries of tables."""
    helpers: float = 0
    """The operations within helpers."""


class CodeSize(NamedTuple):
    """Bytes of machine code. `tools/fit_code_size.py` fits `per_operation`."""

    per_operation: Operations = Operations(60, 24, 6, 24, 9, 5)
    fixed: int = 3000
    """What the counts miss in a small model, such as a desktop's faster checksum."""
    floats: int = 0
    doubles: int = 0
    division: int = 0
    """The compiler's routines for the arithmetic that the core lacks."""


@dataclass(frozen=True)
class Toolchain:
    """How the code is built."""

    zig_flags: tuple[str, ...] = ()
    """What makes `zig cc` build for the target, on a machine of another kind."""
    freestanding: bool = False
    """Whether the code has to build without the headers of a C library too."""
    gcc: tuple[str, ...] = ()
    """For a microcontroller, its usual cross compiler and the flags that choose the core."""
    gcc_link_flags: tuple[str, ...] = ()
    """What that needs to link a program for no board in particular."""
    code_size: CodeSize = field(default_factory=CodeSize)

    @property
    def static_zig_flags(self) -> tuple[str, ...]:
        """`zig_flags` for a program that needs nothing installed where it runs."""
        return tuple(flag.replace("-linux-gnu", "-linux-musl") for flag in self.zig_flags)


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    isa: InstructionSet
    machine: Machine
    toolchain: Toolchain
    variants: tuple[tuple[Target, ...], ...] = ()
    """Targets that share one file, in families that run one plan on the same weights. For each
    architecture the best comes first, and the last is the baseline, which every processor runs.
    The other fields describe the first architecture's baseline."""

    @property
    def has_fast_floats(self) -> bool:
        """Whether quantised tensors are rescaled faster by float vectors than by integers."""
        return "f32xN_mul_nearest" in self.isa.vectors[0].intrinsics

    @property
    def lanes(self) -> int:
        return self.isa.vectors[0].lanes

    @property
    def is_microcontroller(self) -> bool:
        return bool(self.toolchain.gcc)

    @property
    def bfloat16_dot(self) -> Dot | None:
        return next((dot for dot in self.isa.vectors[0].dots if dot.is_bfloat16), None)

    def with_isa(self, name: str, **changes: Any) -> Target:
        return replace(self, name=name, isa=replace(self.isa, **changes))

    def with_machine(self, **changes: Any) -> Target:
        return replace(self, machine=replace(self.machine, **changes))

    def picked_here(self) -> Target:
        """The target whose code this processor would run."""
        members = [member for family in self.variants for member in family]
        best = next((member for member in members if member.runs_here()), self)
        return self if best.isa is self.isa else best

    def suits_here(self) -> bool:
        cores, here = self.machine.tuned_for, host()
        is_tuned = not cores or (cores.vendor == here.vendor and cores.before not in here.features)
        return is_tuned and self.runs_here()

    def builds_here(self) -> bool:
        """Whether this machine's own C compiler makes code of its architecture."""
        if self.variants:
            return any(family[0].builds_here() for family in self.variants)
        return self.isa.architecture in (None, host().architecture)

    def runs_here(self) -> bool:
        return self.builds_here() and all(x.flag in host().features for x in self.isa.features)
