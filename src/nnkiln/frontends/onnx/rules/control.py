"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nnkiln.frontends.onnx import forks
from nnkiln.frontends.onnx.arguments import Body, Ints, Scalar, Site, flag
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import control, ops, tensor
from nnkiln.ir.control import Part
from nnkiln.ir.sizes import Size
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import BOOL, I64, replaced
from nnkiln.ir.values import Value, apply, conformed, literal, size_value
from nnkiln.nn import branches, lengths, loops
from nnkiln.nn.lists import Datum, tensors
from nnkiln.support.errors import NnkilnError, require

_COUNTING = frozenset(("Identity", "Constant", "Add", "Sub", "Cast", "Squeeze", "Unsqueeze"))


@onnx_op("If")
def if_else(condition: Value, *, then_branch: Body, else_branch: Body) -> list[Datum]:
    if (assumed := forks.assumed(condition)) is not None:
        return (then_branch if assumed else else_branch)([])
    try:
        then, otherwise = partial(then_branch, []), partial(else_branch, [])
        return branches.choose(tensor.truth(condition), then, otherwise)
    except branches.RanksDifferError as error:
        raise forks.Fork(condition, error.cases) from None


@onnx_op("Loop")
def loop(
    trip_count: Scalar | None = None,
    condition: Value | None = None,
    *initial: Datum,
    body: Body,
    site: Site,
) -> list[Datum]:
    require(len(body.ranks) == len(initial) + 2, f"its body has {len(body.ranks)} inputs")
    require(body.outputs > len(initial), f"its body has only {body.outputs} outputs")
    wanted = min(body.outputs, max(site.outputs, len(initial)) + 1)

    def inputs(trip: Size, carried: Sequence[Datum]) -> list[Datum]:
        """The trip's number and the condition are vectors if the body declares them so."""
        pairs = zip((size_value(trip), literal(True, BOOL)), body.ranks, strict=False)
        return [*(x.reshape((1,) * min(rank, 1)) for x, rank in pairs), *carried]

    def run(trip: Size, carried: list[Datum]) -> loops.Trip:
        first, *rest = body(inputs(trip, carried), range(wanted))
        again, *scanned = tensors([first, *rest[len(initial) :]])
        return loops.Trip(tensor.truth(again), rest[: len(initial)], scanned)

    def goes_on(trip: Size, after: Callable[[Size], list[Datum]]) -> Value:
        return tensor.truth(*tensors(body(inputs(trip, after(trip)), [0])))

    last, wholes = loops.Loop(
        initial=initial,
        steps=_steps(body, inputs(0, initial)),
        starts=literal(True, BOOL) if condition is None else tensor.truth(condition),
        limit=trip_count,
        body=run,
        goes_on=goes_on,
        has_scan_outputs=site.outputs > len(initial),
    ).run()
    return [*last, *wholes]


def _steps(body: Body, inputs: Sequence[Datum]) -> dict[int, int]:
    """What a trip adds to each induction variable, and 0 for each value that it passes on."""
    steps = {at: 0 for at in range(len(inputs) - 2) if body.passes_on(at + 2, at + 1)}
    unknowns = [
        apply(ops.Input("any", x.type)) if isinstance(x, Value) and at not in steps else x
        for at, x in enumerate(inputs, -2)
    ]
    for at, old in enumerate(unknowns[2:]):
        is_scalar = isinstance(old, Value) and old.type.size == 1 and old.dtype.kind == "i"
        if at in steps or not (is_scalar and body.operators(at + 1) <= _COUNTING):
            continue
        assert isinstance(old, Value)
        try:
            with collecting_effects():
                (new,) = tensors(body(unknowns, [at + 1]))
                step = lengths.formula_of(new.astype(I64) - old.astype(I64))
        except NnkilnError:
            continue
        if new.type == old.type and isinstance(step, int):
            steps[at] = step
    return steps


@onnx_op("Scan", since=9)
def scan(
    *operands: Value,
    body: Callable[[Sequence[Value]], Sequence[Datum]],
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    require(0 < num_scan_inputs <= len(operands), f"it cannot scan {num_scan_inputs} inputs")
    initial, scanned = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    axes = _each(scan_input_axes, scanned)
    sequences = [tensor.move_axis(x, axis, 0) for x, axis in zip(scanned, axes, strict=True)]
    trips = sequences[0].shape[0]
    sequences = [conformed(x, replaced(x.shape, 0, trips)) for x in sequences]

    def step(count: Size, carried: list[Value]) -> tuple[list[Value], list[Part]]:
        def times(directions: Ints, values: Sequence[Value]) -> list[tuple[Value, Size]]:
            pairs = zip(values, _each(directions, values), strict=True)
            return [(x, trips - 1 - count if flag("direction", way) else count) for x, way in pairs]

        items = [tensor.select(x, 0, at) for x, at in times(scan_input_directions, sequences)]
        results = tensors(body([*carried, *items]))
        placed = times(scan_output_directions, results[len(carried) :])
        parts = [Part(tensor.unsqueeze(x, 0), 0, at, trips) for x, at in placed]
        return results[: len(carried)], parts

    last, wholes = control.loop(trips, initial, step)
    pairs = zip(wholes, _each(scan_output_axes, wholes), strict=True)
    return [*last, *(tensor.move_axis(whole, 0, axis) for whole, axis in pairs)]


def _each(given: Ints, values: Sequence[Value]) -> Ints:
    """An attribute that has an entry for each value, 0 by default."""
    require(len(given) in (0, len(values)), f"{list(given)} does not fit {len(values)} tensors")
    return given or [0] * len(values)


@onnx_op("Scan", since=8, limits="no sequence_lens in opset 8")
def scan_batches(
    sequence_lens: Value | None = None,
    *operands: Value,
    body: Body,
    num_scan_inputs: int,
    directions: Ints = (),
) -> list[Value]:
    require(sequence_lens is None, "sequence_lens is not supported")

    def one(items: Sequence[Value]) -> list[Value]:
        return scan(
            *items, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return scan(*operands, body=one, num_scan_inputs=len(operands))
