"""If, Loop and Scan."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nnkiln.frontends.onnx.arguments import Body, Ints, NotConstantError, Scalar, Site, flag
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import control, sizes, tensor
from nnkiln.ir.control import UNBOUNDED, Part
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import BOOL, I64, replaced
from nnkiln.ir.values import Node, Value, conformed, literal, next_serial, size_value
from nnkiln.support.errors import NnkilnError, located, require


@onnx_op("If", limits="with a run-time condition, both branches give the same ranks")
def if_else(condition: Value, *, then_branch: Body, else_branch: Body, site: Site) -> list[Value]:
    condition = tensor.truth(condition)
    if (decided := known(condition)) is not None:
        return (then_branch if decided else else_branch)([])
    start = next_serial()
    with collecting_effects() as first_effects:
        first = then_branch([])
    with collecting_effects() as second_effects:
        second = else_branch([])
    require(len(first) == len(second), "its branches differ in their number of outputs")
    # If the branches differ in a size, both pad that axis to its upper bound and also return its
    # real length. The result is then sliced to that length, which is a data-dependent size.
    bounds = {}
    for number, (a, b) in enumerate(zip(first, second, strict=True)):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise NotConstantError(condition, f"its condition chooses {a.type} or {b.type}")
        for axis, pair in enumerate(zip(a.shape, b.shape, strict=True)):
            if pair[0] != pair[1]:
                bounds[number, axis] = min(map(sizes.lower, pair)), max(map(sizes.upper, pair))

    def padded(results: list[Value], effects: list[Node]) -> Graph:
        lengths = [size_value(results[number].shape[axis]) for number, axis in bounds]
        with collecting_effects() as checks:
            for (number, axis), (_, high) in bounds.items():
                results[number] = tensor.pad_to(results[number], axis, high)
        return Graph((), (*results, *lengths), (*effects, *checks))

    bodies = padded(first, first_effects), padded(second, second_effects)
    results = control.either(condition, bodies, start)
    for ((number, axis), span), length in zip(bounds.items(), results[len(first) :], strict=True):
        size = tensor.measure(length, site.name, *span)
        results[number] = tensor.narrow(results[number], axis, 0, size)
    return results[: len(first)]


@onnx_op("Loop", limits="carried values keep their shapes; scan outputs need a bounded trip count")
def loop(
    trip_count: Scalar | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: Body,
    site: Site,
) -> list[Value]:
    true = literal(True, BOOL)
    limit = literal(UNBOUNDED, I64) if trip_count is None else trip_count.astype(I64)
    found = known_sizes(limit)
    trips = sizes.maximum(sizes.minimum(found[0], UNBOUNDED), 0) if found else UNBOUNDED
    if site.outputs > len(initial) and trips == UNBOUNDED:
        if not found:
            with located("input 'trip_count'"):
                raise NotConstantError(limit)
        raise NnkilnError(
            "it has scan outputs but no trip count, so nothing bounds their size",
            "give the loop a trip count: the most iterations that it may take",
        )
    starts = true if condition is None else tensor.truth(condition)
    going = tensor.full(() if condition is None else condition.shape, True, BOOL)
    ends_early = not (found and known(starts))

    def iterate(count: Size, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Part]]:
        results = body([size_value(count), going, *carried])
        require(len(results) > len(carried), f"its body has only {len(results)} outputs")
        goes_on, *rest = results
        scanned = rest[len(carried) : site.outputs]
        parts = [Part(tensor.unsqueeze(x, 0), 0, count, trips) for x in scanned]
        return tensor.truth(goes_on), rest[: len(carried)], parts

    def guarded(count: Size, carried: list[Value]) -> tuple[list[Value], list[Part]]:
        nonlocal ends_early
        goes_on, following, parts = iterate(count, carried[2:])
        ends_early = ends_early or not known(goes_on)
        done = size_value(count + 1)
        return [goes_on if found else goes_on & (done < limit), done, *following], parts

    if trips == 1 and not ends_early:
        _, last, parts = iterate(0, initial)
        return [*last, *(part.value for part in parts)]
    first = [starts & (limit > 0), literal(0, I64), *initial]
    (_, done, *last), wholes = control.loop(trips, first, guarded, conditional=True)
    if not ends_early:  # whether the body can end the loop shows only once it is built
        require(trips != UNBOUNDED, "nothing ends it")
        return _unguarded(done.node)
    if wholes:
        fewest = min(sizes.lower(trips), 1) if known(starts) else 0
        length = tensor.measure(done, site.name, fewest, sizes.upper(trips))
        wholes = [tensor.narrow(whole, 0, 0, length) for whole in wholes]
    return [*last, *wholes]


def _unguarded(node: Node) -> list[Value]:
    """Rebuild a loop that never exits early, without the flag and the count that it carried."""
    assert isinstance(node.op, control.Loop)
    (body,) = node.op.bodies
    bodies = (Graph(body.inputs[2:], body.outputs[2:], body.effects),)
    op = dataclasses.replace(node.op, bodies=bodies, carried=node.op.carried - 2, conditional=False)
    return list(Node(op, node.args[2:]).results)


@onnx_op("Scan", since=9)
def scan(
    *operands: Value,
    body: Body,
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
        results = body([*carried, *items])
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
    require(sequence_lens is None, "sequence_lens is not supported", "export with a later opset")

    def one(items: Sequence[Value]) -> list[Value]:
        return scan(
            *items, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return scan(*operands, body=one, num_scan_inputs=len(operands))
