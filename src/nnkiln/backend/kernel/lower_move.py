"""Lowers a nest that only copies, fills or widens memory to calls of a helper."""

from __future__ import annotations

from contextlib import ExitStack

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.context import OUTER, Context
from nnkiln.backend.plan.block_moves import BlockMove
from nnkiln.backend.plan.loop_nest import Access
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import Size, Symbol, substitute
from nnkiln.ir.types import U32, short_name


def lower_move(context: Context, move: BlockMove) -> None:
    with ExitStack() as loops:
        at: dict[Symbol, Size] = dict.fromkeys(context.nest.axes, 0)
        at |= {axis: loops.enter_context(context.loop(OUTER, extent(axis))) for axis in move.loops}

        def start(access: Access) -> nodes.Expr:
            parameter, offset = context.plan.pointers[access]
            return nodes.address(
                context.parameters[parameter], context.index(substitute(offset, at))
            )

        def call(helper: str, source: nodes.Expr, count: Size) -> None:
            context.code.add(nodes.Call(helper, (start(move.store), source, context.index(count))))

        if isinstance(move.source, int):
            call("nk_fill", nodes.Const(U32, move.source), move.bytes)
        elif move.widens:
            call(f"nk_widen_{short_name(move.source.dtype)}", start(move.source), move.length)
        else:
            call("nk_move", start(move.source), move.bytes)
