"""What a user can choose about the generated code, besides its target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nnkiln.errors import require

if TYPE_CHECKING:
    from nnkiln.targets import Target

WEIGHT_TYPES = ("float32", "float16")
GOALS = ("speed", "memory")
MOST_THREADS = 256


@dataclass(frozen=True)
class Tuning:
    threads: int = 1
    winograd: bool = True
    weights: str = "float32"
    """The type in which float32 weights are stored."""
    optimize: str | None = None
    """One of `GOALS`; by default, what suits the target."""
    timed: bool = False
    """Whether `NK_STEP_DONE(n)` follows each step, with its place in `Program.steps`."""
    interruptible: bool = False
    """Whether `run_steps` starts with `NK_START_POLLING` and has `NK_POLL(work)` between steps,
    which may return from it. The work is a rough count of operations."""

    def __post_init__(self) -> None:
        is_count = isinstance(self.threads, int) and 1 <= self.threads <= MOST_THREADS
        require(is_count, f"threads is {self.threads!r}", f"choose from 1 to {MOST_THREADS}")
        is_goal = self.optimize in (None, *GOALS)
        require(is_goal, f"cannot optimize for {self.optimize!r}", f"choose {' or '.join(GOALS)}")
        require(
            self.weights in WEIGHT_TYPES,
            f"weights cannot be stored as {self.weights!r}",
            f"choose from {', '.join(WEIGHT_TYPES)}",
        )

    def favours_memory(self, target: Target) -> bool:
        return self.optimize == "memory" or (self.optimize is None and target.small_memory)


DEFAULT = Tuning()
