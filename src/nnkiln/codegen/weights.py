"""The weights of the parameter file, in the order in which they are first read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nnkiln.codegen.packing import Packing
from nnkiln.codegen.program import Block
from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import Array


class Weights:
    def __init__(self, alignment: int) -> None:
        self.alignment, self.size = alignment, 0
        self.blocks: dict[object, Block] = {}

    def add(self, data: Array, packing: Packing | None = None, start: int = 0) -> Block:
        """The block that holds `data` in this layout; a new one if none does yet."""
        key = (id(data), packing, start)  # the block keeps `data` alive
        if key not in self.blocks:
            contents: Callable[[], Array] = partial(np.ascontiguousarray, data)
            if packing:
                contents = partial(packing.pack, data, start)
            size = (packing or data).size * data.itemsize
            self.blocks[key] = Block(self.size, size, contents)
            self.size += round_up(size, self.alignment)
        return self.blocks[key]
