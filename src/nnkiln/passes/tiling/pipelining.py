"""Software pipelining of a chain of layers by rows: what runs when, and which rows are kept.

A chain is cut into stages wherever rows are read more than once, as by a window that overlaps its
neighbour or by a residual connection. Each stage but the last writes to a line buffer, and runs
ahead of its readers by as many rows as their windows need. This is only arithmetic on rows, so it
is cheap enough to search over. `line_buffer` builds the loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnkiln.analysis.axis_dependence import reaches_of
from nnkiln.ir import ops
from nnkiln.ir.ops.base import Reach
from nnkiln.ir.sizes import fixed, round_up
from nnkiln.ir.types import TensorType, replaced
from nnkiln.ir.values import Value

ROWS = 1
"""The axis of an image, or of a signal, that is streamed."""


def row_reaches(value: Value, axis: int = ROWS) -> list[Reach | None] | None:
    """`reaches_of`, extended to concats and to pads, whose top rows the caller accounts for."""
    match value.op:
        case ops.Pad():
            return [Reach(axis), None]
        case ops.Concat(along):
            return None if along == axis else [Reach(axis)] * len(value.args)
        case ops.Formulaic():
            return reaches_of(value, axis)
    return None


def reduces_rows(value: Value) -> bool:
    """Whether it combines all the rows of its operand, as a global pool does."""
    match value:
        case Value(ops.Reduce(axes=axes), (x,)):
            return ROWS in axes and x.shape[ROWS] != 1
        case Value(ops.Pool(window=window), (x,)):
            return window[0] == x.shape[ROWS] != 1
    return False


class Read(NamedTuple):
    """Row `i` of a stage reads `span` rows of a value's `axis`, from `i * stride + offset` on."""

    stage: Stage
    axis: int
    stride: int = 1
    span: int = 1
    offset: int = 0

    def through(self, reach: Reach) -> Read:
        """What the stage reads of an operand of that value."""
        span = (self.span - 1) * reach.stride + reach.span
        return Read(self.stage, reach.axis, self.stride * reach.stride, span)

    def count(self, rows: int) -> int:
        """How many rows of the value go into so many of the stage."""
        return (rows - 1) * self.stride + self.span


@dataclass(eq=False)
class Stage:
    """Computes rows of `value` from line buffers and from tensors outside the chain."""

    value: Value
    axis: int
    framed: Value
    """What its line buffer holds rows of: the value, or a `Pad` of it."""
    readers: list[Read] = field(default_factory=list)
    """In rows of `framed`."""
    members: dict[Value, Read] = field(default_factory=dict)
    """What it computes, users first."""

    @property
    def height(self) -> int:
        return fixed(self.value.shape[self.axis])

    @property
    def corner(self) -> tuple[int, ...]:
        """Where the value starts in `framed`."""
        if self.framed is self.value:
            return (0,) * self.value.rank
        assert isinstance(self.framed.op, ops.Pad)
        return tuple(map(fixed, self.framed.op.before))

    @property
    def top(self) -> int:
        return self.corner[self.axis]

    @property
    def has_anchor(self) -> bool:
        return any(isinstance(member.op, ops.Anchor) for member in self.members)


@dataclass(frozen=True)
class Chain:
    """Values that are computed by rows, and of which only the root is used elsewhere."""

    root: Value
    members: frozenset[Value]
    stages: Sequence[Stage]
    """In the order in which they run. The last gives the root, or the rows that it reduces."""
    buffers: Mapping[Value, Stage]
    """For each value that is read from a line buffer, the stage that writes it."""
    sources: Mapping[Value, Sequence[Read]]
    """The tensors outside the chain that it reads by rows."""

    @staticmethod
    def of(members: Sequence[Value]) -> Chain | None:
        """`members` has operands first and the root last. None if they cannot run by rows."""
        root, inside = members[-1], frozenset(members)
        rows = root.args[0] if reduces_rows(root) else root
        last = Stage(rows, ROWS, rows)
        reads = defaultdict[Value, list[Read]](list, {rows: [Read(last, ROWS)]})
        stages, buffers, frames = [last], dict[Value, Stage](), dict[Value, Stage]()
        for member in reversed(members if rows is root else members[:-1]):
            wanted = list(dict.fromkeys(reads.pop(member, ())))
            if not wanted:
                continue
            if len({read.axis for read in wanted}) > 1:
                return None
            axis, is_kept = wanted[0].axis, _is_kept(member, wanted, inside)
            reaches = row_reaches(member, axis)
            if reaches is None and isinstance(member.op, ops.View):
                reads[member] = wanted  # A view that regroups the rows is read as it lies.
                continue
            if is_kept and isinstance(member.op, ops.Pad):
                (content, _) = member.args
                stages.append(stage := Stage(content, axis, member, wanted))
                buffers[member] = frames[content] = stage
                reads[content].append(Read(stage, axis))
                continue
            if is_kept:
                # If a window reads it padded, its other readers find it in that line buffer too.
                stage = buffers[member] = frames.get(member) or Stage(member, axis, member)
                stage.readers += (x._replace(offset=stage.top) for x in wanted if x.stage != stage)
                stages = [*(other for other in stages if other is not stage), stage]
                wanted = [Read(stage, axis)]
            if reaches is None:
                return None
            for read in wanted:
                read.stage.members[member] = read
                for arg, reach in zip(member.args, reaches, strict=True):
                    if reach:
                        reads[arg].append(read.through(reach))
        return Chain(root, inside, stages[::-1], buffers, dict(reads))


def _is_kept(value: Value, reads: Sequence[Read], inside: frozenset[Value]) -> bool:
    """Whether a member needs a line buffer, or else some of its rows would be computed twice."""
    axis = reads[0].axis
    if isinstance(pad := value.op, ops.Pad) and (pad.before[axis], pad.after[axis]) != (0, 0):
        return True
    if value.node.is_free or isinstance(value.op, ops.Slice | ops.Reshape):
        return False
    if any(read.span > read.stride for read in reads):
        return True
    # A tensor that is whole anyway is converted again for each reader, which keeps no rows.
    converts = isinstance(value.op, ops.Recode) and value.args[0] not in inside
    return len(reads) > 1 and not converts


class Pace(NamedTuple):
    """In trip `t`, a stage computes `band` rows from `band * t + lead` on, if they exist.

    It does so in granules of a fixed height, so that one kernel serves every trip. A granule at
    either end may reach past the tensor, and its rows there mean nothing.
    """

    band: int
    lead: int
    granule: int
    height: int
    """How many of its rows are read."""
    kept: int = 0
    """How many rows of earlier trips its line buffer holds."""
    overlap: int = 0
    """How far the last granule moves up, where the stage must keep within a whole tensor."""

    @property
    def origin(self) -> int:
        """The row at which the first granule starts: 0 or less."""
        return -(-self.lead % self.granule)

    @property
    def granules(self) -> int:
        return -((self.origin - self.height) // self.granule)


@dataclass(frozen=True)
class Pipeline:
    chain: Chain
    paces: Mapping[Stage, Pace]
    """In the order of the stages."""

    @staticmethod
    def of(chain: Chain, band: int, is_aligned: bool = True) -> Pipeline | None:
        """Each trip gives `band` rows of the last stage. None if that does not suit the chain.

        If it `is_aligned`, each stage's first granule starts at its first row. That saves
        computing one granule, and makes line buffers keep up to one more.
        """
        *others, last = chain.stages
        paces = {last: Pace(band, 0, band, last.height, overlap=-last.height % band)}
        if last.height <= band or (reduces_rows(chain.root) and paces[last].overlap):
            return None
        bounded = {read.stage for reads in chain.sources.values() for read in reads}
        for stage in reversed(others):
            granule = band if stage.has_anchor else 1
            if not (pace := _pace(stage, paces, granule, stage in bounded, is_aligned)):
                return None
            paces[stage] = pace
        # Counting from the first trip in which any stage has rows, no lead is positive.
        filling = max(-(-pace.lead // pace.band) for pace in paces.values())
        delayed = {
            x: pace._replace(lead=pace.lead - filling * pace.band) for x, pace in paces.items()
        }
        return Pipeline(chain, dict(reversed(delayed.items())))

    @property
    def trips(self) -> int:
        last = self.paces[self.chain.stages[-1]]
        return last.granules - last.lead // last.band

    def line_buffers(self) -> Iterator[tuple[Stage, TensorType]]:
        for stage in self.chain.stages[:-1]:
            pace, whole = self.paces[stage], stage.framed.type
            yield stage, whole.with_shape(replaced(whole.shape, stage.axis, pace.kept + pace.band))


def _pace(
    stage: Stage, later: Mapping[Stage, Pace], granule: int, is_bounded: bool, is_aligned: bool
) -> Pace | None:
    """None if its readers move through it at different rates, or it has too few rows.

    A stage that `is_bounded` reads a whole tensor, so its granules cannot reach past the ends.
    """
    readers = [(read, later[read.stage], read.offset - stage.top) for read in stage.readers]
    bands = {pace.band * read.stride for read, pace, _ in readers}
    needed = max(read.count(pace.height) + shift for read, pace, shift in readers)
    height = min(needed, stage.height)
    if len(bands) > 1 or height < granule:
        return None
    (band,) = bands
    ends = (read.count(pace.lead + pace.band) + shift for read, pace, shift in readers)
    lead = round_up(max(ends) - band, granule if is_bounded or is_aligned else 1)
    starts = ((pace.lead - pace.overlap) * read.stride + shift for read, pace, shift in readers)
    overlap = -height % granule if is_bounded else 0
    return Pace(band, lead, granule, height, max(lead - min(starts), overlap), overlap)
