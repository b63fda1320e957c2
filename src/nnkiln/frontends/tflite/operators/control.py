"""Operators that run other subgraphs, and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.frontends.builder import Variables
from nnkiln.frontends.tflite.rules import Operand, Site, either, numbers
from nnkiln.frontends.tflite.schema import Subgraph
from nnkiln.frontends.tflite.state import Key, Store
from nnkiln.ir import control, ops, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.static import known_sizes
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import I32
from nnkiln.ir.values import Value, apply, lift, literal
from nnkiln.support.errors import require


@either("IF")
def if_(
    condition: Value, *inputs: Value, site: Site, then_subgraph_index: int, else_subgraph_index: int
) -> list[Value]:
    """Each branch also returns the state variables, since it may assign to them."""
    importer, store = site.importer, site.importer.store
    before = store.snapshot()

    def arm(number: int) -> list[Value]:
        store.restore(before)
        results = importer.call(importer.subgraph(number), inputs)
        return [*store.snapshot(), *results]

    results = control.branch(
        tensor.truth(condition), lambda: arm(then_subgraph_index), lambda: arm(else_subgraph_index)
    )
    store.restore(results[: len(before)])
    return results[len(before) :]


@either("WHILE")
def while_(
    *initial: Value, site: Site, cond_subgraph_index: int, body_subgraph_index: int
) -> list[Value]:
    """Recognises induction variables: a loop that counts to a known limit gets a trip count.

    Its counters then become symbolic sizes. Converters emit recurrent layers in this form, and
    slice the sequence at the counter.
    """
    importer, store = site.importer, site.importer.store
    test, body = importer.subgraph(cond_subgraph_index), importer.subgraph(body_subgraph_index)
    require(
        len(initial) == len(body.inputs) == len(body.outputs), "its body does not fit its inputs"
    )
    changing = [at for at, result in enumerate(body.outputs) if result is not body.inputs[at]]

    def going_on(values: Sequence[Value]) -> Value:
        results = importer.call(test, values)
        require(len(results) == 1, f"its condition has {len(results)} outputs")
        return tensor.truth(results[0])

    def given(positions: Sequence[int], values: Sequence[Value]) -> list[Value]:
        new = dict(zip(positions, values, strict=False))
        return [new.get(at, value) for at, value in enumerate(initial)]

    before = store.snapshot()
    with collecting_effects() as effects:
        unknowns = given(changing, [apply(ops.Input("any", initial[at].type)) for at in changing])
        starts = _counters(body, initial)
        trips = _trips(going_on(unknowns), {unknowns[at]: start for at, start in starts.items()})
    if trips is None or effects or store.snapshot() != before:
        trips, starts = None, {}
    store.restore(before)
    carried = [at for at in changing if at not in starts]

    def at_trip(trip: Size, values: Sequence[Value]) -> list[Value]:
        store.restore(values[len(values) - len(before) :])
        present = given(carried, values[trips is None :])
        for at, start in starts.items():
            present[at] = lift(start + trip, initial[at].dtype).reshape(initial[at].shape)
        return present

    def packed(values: Sequence[Value]) -> list[Value]:
        flag = [going_on(values)] if trips is None else []
        return [*flag, *(values[at] for at in carried), *store.snapshot()]

    def step(trip: Size, values: list[Value]) -> tuple[list[Value], list[control.Part]]:
        return packed(importer.call(body, at_trip(trip, values))), []

    if trips == 0:
        return list(initial)
    count = control.UNBOUNDED if trips is None else trips
    last, _ = control.loop(count, packed(initial), step, conditional=trips is None)
    return at_trip(count, last)


def _counters(body: Subgraph, initial: Sequence[Value]) -> dict[int, Size]:
    """The induction variables by position, with their known starts: integers that gain 1 a trip."""
    sums = {
        op.outputs: op.inputs
        for op in body.operators
        if op.name == "ADD" and not op.options.get("fused_activation_function")
    }
    starts = {}
    for at, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        terms = sums.get((new,), ())
        ones = [t for t in terms if t and t.data is not None and t.data.size == 1 and t.data == 1]
        if old in terms and ones and old.dtype.kind == "i" and old.dtype.itemsize >= 4:
            start = known_sizes(initial[at])
            if start and len(start) == 1:
                starts[at] = start[0]
    return starts


def _trips(condition: Value, starts: dict[Value, Size]) -> Size | None:
    """The trip count, if the condition only tests that counters are below known limits."""
    match condition:
        case Value(ops.Reshape(), (inner,)):
            return _trips(inner, starts)
        case Value(ops.Map("and"), (a, b)):
            first, second = _trips(a, starts), _trips(b, starts)
            return None if first is None or second is None else sizes.minimum(first, second)
        case Value(ops.Map("lt"), (counter, limit)) if counter in starts:
            ends = known_sizes(limit)
            return sizes.maximum(ends[0] - starts[counter], 0) if ends else None
    return None


@either("STABLEHLO_COMPOSITE")
def composite(
    *inputs: Value,
    site: Site,
    decomposition_subgraph_index: int,
    name: str | None,
    version: int,
    composite_attributes: Sequence[int],
    composite_attributes_format: int,
) -> list[Value]:
    """Inlines the decomposition. The other options only help a runtime to find a faster kernel."""
    return site.importer.call(site.importer.subgraph(decomposition_subgraph_index), inputs)


@either("CALL_ONCE")
def call_once(*, site: Site, init_subgraph_index: int) -> list[Value]:
    """Evaluated at import time: what the subgraph assigns becomes the variables' initial values."""
    importer, store = site.importer, site.importer.store
    importer.store = Store(Variables())
    importer.call(importer.subgraph(init_subgraph_index), [])
    assigned, importer.store = importer.store.values, store
    for key, value in assigned.items():
        store.declare(key, numbers(value))
    return []


@either("VAR_HANDLE")
def var_handle(*, site: Site, container: str | None, shared_name: str | None) -> Value:
    resources, key = site.importer.resources, (container or "", shared_name or "")
    if key not in resources:
        resources.append(key)
    return literal(resources.index(key), I32)


@either("READ_VARIABLE")
def read_variable(handle: int, *, site: Site) -> Value:
    store, key = site.importer.store, _resource(handle, site)
    if key not in store.values:
        store.declare_blank(key, site.output, site.output.shape)
    return store.values[key]


@either("ASSIGN_VARIABLE")
def assign_variable(handle: int, x: Operand, *, site: Site) -> list[Value]:
    store, key = site.importer.store, _resource(handle, site)
    if key not in store.values:
        store.declare_blank(key, x.tensor, x.value.shape)
    store.write(key, x.value)
    return []


def _resource(handle: int, site: Site) -> Key:
    resources = site.importer.resources
    require(0 <= handle < len(resources), "its input is not the handle of a variable")
    return resources[handle]
