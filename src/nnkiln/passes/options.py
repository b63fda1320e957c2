"""What a user can choose about the generated code."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from nnkiln.support.errors import require
from nnkiln.support.options import byte_count, option

if TYPE_CHECKING:
    from nnkiln.targets import Target

MAX_THREADS = 256
_FLASH_PRICE_FOR_SPEED = 1 / 4


def _budget(help: str) -> Any:
    return option(None, help, "BYTES", convert=byte_count, example="65536 or '64K'")


@dataclass(frozen=True, kw_only=True)
class CodeOptions:
    target: str = option(
        "native", "The processor to write code for, such as generic, avx2 or avx512.", "NAME"
    )
    threads: int = option(
        1, "How many threads a run may use.", "N", convert=operator.index, example="2"
    )
    winograd: bool = option(True, "Whether to save multiplications by Winograd's algorithms.")
    weights: Literal["float32", "float16", "bfloat16", "int8", "int4"] = option(
        "float32", "How to store float weights."
    )
    precision: Literal["float32", "bfloat16", "int8"] = option(
        "float32", "What large float products multiply in, on a target that has a choice."
    )
    optimize: Literal["speed", "memory"] | None = option(
        None, "What to favour. Microcontrollers default to memory."
    )
    inputs_in_arena: bool = option(False, "Give the inputs a place in the arena, to save RAM.")
    max_ram: int | None = _budget("Find the fastest plan whose arena, inputs and outputs fit.")
    max_flash: int | None = _budget("Find the fastest plan whose weights and code fit.")
    flash_price: float | None = None
    """What 1% more flash has to save, in percent of the time. A budget's search sets it."""
    timed: bool = False
    """Whether the runner times each step, through the hooks around it."""
    interruptible: bool = False
    """Whether the code starts with `NK_START_POLLING()` and calls `NK_POLL(work)` between steps,
    which may return from it. The work is a rough count of operations."""

    def __post_init__(self) -> None:
        is_count = 1 <= self.threads <= MAX_THREADS
        require(is_count, f"threads is {self.threads!r}", f"choose from 1 to {MAX_THREADS}")

    def favours_memory(self, target: Target) -> bool:
        return self.optimize == "memory" or (self.optimize is None and target.machine.small_memory)

    def price_of_flash(self, target: Target) -> float:
        """Unless a budget says otherwise, only a microcontroller's flash has a price."""
        if self.flash_price is not None:
            return self.flash_price
        usual = 1 if self.favours_memory(target) else _FLASH_PRICE_FOR_SPEED
        return usual * target.machine.small_code

    def allows_winograd(self, target: Target) -> bool:
        """Transformed weights take more memory, and would magnify the error of narrow storage."""
        return self.winograd and self.weights == "float32" and not self.favours_memory(target)


DEFAULT = CodeOptions()
