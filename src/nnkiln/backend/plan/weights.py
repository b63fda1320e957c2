"""The weights of the parameter file, in the order in which they are first read."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.plan.loop_nest import Source
from nnkiln.backend.plan.packing import Packing
from nnkiln.backend.plan.plan import Block
from nnkiln.ir import ops
from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import Array


class Weights:
    def __init__(self, alignment: int) -> None:
        self.alignment, self.size = alignment, 0
        self.blocks: dict[object, Block] = {}

    def add(self, source: Source, packing: Packing | None = None, start: int = 0) -> Block:
        """The block that holds the weights in this layout; a new one if none does yet."""

        def contents() -> Array:
            data = source.evaluate()
            return packing.pack(data, start) if packing else np.ascontiguousarray(data)

        # Constants may share an array, which the block keeps alive.
        key = (id(source.data) if isinstance(source, ops.Constant) else source, packing, start)
        if key not in self.blocks:
            type = source.infer()
            size = (packing.size if packing else type.max_size) * type.dtype.itemsize
            self.blocks[key] = Block(self.size, size, contents)
            self.size += round_up(size, self.alignment)
        return self.blocks[key]
