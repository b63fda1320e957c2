"""Lets kernels that read the same weights agree on one packing, where flash has a price.

Tiles of different widths read different packings, and each would be stored. So the kernel with the
most work chooses first, and the tile search of the others pays for the flash of any second copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nnkiln.backend.plan.loop_nest import Buffer, LoopNest
from nnkiln.backend.plan.tile_search import choose_tiling
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.backend.plan.weights import Packing, can_pack, identity, packed
from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import Load, extent
from nnkiln.targets import Target


class Layouts:
    def __init__(
        self, nests: Sequence[tuple[LoopNest, int]], target: Target, byte_cycles: float
    ) -> None:
        """`nests` has each with how often it runs."""
        self.byte_cycles, self._chosen = byte_cycles, dict[object, Packing]()
        readers = defaultdict[object, list[tuple[LoopNest, int]]](list)
        for nest, repeats in nests:
            for part in dict(_packable(nest)):
                readers[part].append((nest, repeats))
        for part, found in readers.items():
            if len(found) > 1:
                nest, repeats = max(found, key=lambda x: x[1] * _terms(x[0]))
                tiling = choose_tiling(nest, target, repeats)
                loads = (load for other, load in _packable(tiling.nest) if other == part)
                self._chosen.update((part, packed(load, tiling)[0]) for load in loads)

    def concern(self, nest: LoopNest) -> bool:
        return any(part in self._chosen for part, _ in _packable(nest))

    def surcharge(self, tiling: Tiling) -> float:
        """The price, in cycles, of the copies that this tiling would add."""
        return self.byte_cycles * sum(
            packing.size * load.dtype.itemsize
            for part, load in _packable(tiling.nest)
            if self._chosen.get(part, packing := packed(load, tiling)[0]) != packing
        )


def _packable(nest: LoopNest) -> Iterator[tuple[object, Load[Buffer]]]:
    """Each load of weights that will be packed, and a key for the part of them that it reads."""
    for load in nest.reduction_loads:
        source = load.buffer.source
        if source and not isinstance(source, ops.Shared) and can_pack(load, nest):
            yield (identity(source), sizes.constant_term(load.address)), load


def _terms(nest: LoopNest) -> int:
    return sizes.upper(sizes.product(map(extent, nest.all_axes)))
