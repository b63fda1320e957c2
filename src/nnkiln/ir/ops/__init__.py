"""The core ops. `ir.control` and `ir.composites` add those that are defined by graphs."""

from nnkiln.ir.ops.base import Anchor, Formulaic, Op, Reach, Routine, Update, op
from nnkiln.ir.ops.blocks import Blocks
from nnkiln.ir.ops.contractions import Conv, MatMul, Pool, Windowed
from nnkiln.ir.ops.effects import Check, Effect, Fault, Measure
from nnkiln.ir.ops.elementwise import Bitcast, Cast, Elementwise, Map, Recode, Saturate
from nnkiln.ir.ops.encodings import Affine, Decode, Encoding
from nnkiln.ir.ops.history import Recall
from nnkiln.ir.ops.indexing import ArgSort, Gather, Scatter, Scroll, Smallest, Suppress, UpdateSlice
from nnkiln.ir.ops.minifloats import BFLOAT16, Minifloat, Widen
from nnkiln.ir.ops.movement import (
    Assembly,
    Broadcast,
    Concat,
    Packed,
    Pad,
    Rearrangement,
    Reshape,
    Slice,
    Stretch,
    Strided,
    Transpose,
    View,
)
from nnkiln.ir.ops.reductions import ArgReduce, Cumulate, Reduce
from nnkiln.ir.ops.sources import Constant, Derived, Input, Iota, Literal, Shared, SizeOf

__all__ = [
    "BFLOAT16", "Affine", "Anchor", "ArgReduce", "ArgSort", "Assembly", "Bitcast", "Blocks",
    "Broadcast", "Cast", "Check", "Concat", "Constant", "Conv", "Cumulate", "Decode", "Derived",
    "Effect", "Elementwise", "Encoding", "Fault", "Formulaic", "Gather", "Input", "Iota", "Literal",
    "Map", "MatMul", "Measure", "Minifloat", "Op", "Packed", "Pad", "Pool", "Reach",
    "Rearrangement", "Recall", "Recode", "Reduce", "Reshape", "Routine", "Saturate", "Scatter",
    "Scroll", "Shared", "SizeOf", "Slice", "Smallest", "Stretch", "Strided", "Suppress",
    "Transpose", "Update", "UpdateSlice", "View", "Widen", "Windowed", "op",
]  # fmt: skip
