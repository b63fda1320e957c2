"""The processors that code can be generated for."""

from __future__ import annotations

from nnkiln.errors import require
from nnkiln.targets import x86
from nnkiln.targets.description import Dot, Target, Vector

__all__ = ["NAMES", "Dot", "Target", "Vector", "find"]

GENERIC = Target("generic", (Vector(1, 16),))

_SLOWEST_FIRST = {
    target.name: target for target in (GENERIC, x86.AVX2, x86.AVX512, x86.AVX512_VNNI)
}
NAMES = ("native", *_SLOWEST_FIRST)


def find(name: str) -> Target:
    """The target of this name. `native` is the best one that this processor runs."""
    require(name in NAMES, f"there is no target '{name}'", f"choose from {', '.join(NAMES)}")
    if name == "native":
        return next(target for target in reversed(_SLOWEST_FIRST.values()) if target.runs_here())
    return _SLOWEST_FIRST[name]
