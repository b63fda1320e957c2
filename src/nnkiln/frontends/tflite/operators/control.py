"""Operators that run other subgraphs, and resource variables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nnkiln.frontends.builder import Variables
from nnkiln.frontends.tflite.rules import Operand, Site, either, numbers
from nnkiln.frontends.tflite.schema import Subgraph
from nnkiln.frontends.tflite.state import Key, Store
from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I32
from nnkiln.ir.values import Value, literal
from nnkiln.nn import branches, lists, loops
from nnkiln.nn.lists import Datum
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

    then, otherwise = partial(arm, then_subgraph_index), partial(arm, else_subgraph_index)
    results = lists.tensors(branches.choose(tensor.truth(condition), then, otherwise))
    store.restore(results[: len(before)])
    return results[len(before) :]


@either("WHILE")
def while_(
    *initial: Value, site: Site, cond_subgraph_index: int, body_subgraph_index: int
) -> list[Value]:
    """The state variables are carried after the inputs, since the body may assign to them."""
    importer, store, count = site.importer, site.importer.store, len(initial)
    test, body = importer.subgraph(cond_subgraph_index), importer.subgraph(body_subgraph_index)
    require(count == len(body.inputs) == len(body.outputs), "its body does not fit its inputs")

    def called(subgraph: Subgraph, carried: Sequence[Datum]) -> list[Value]:
        values = lists.tensors(carried)
        store.restore(values[count:])
        return importer.call(subgraph, values[:count])

    def going_on(carried: Sequence[Datum]) -> Value:
        results = called(test, carried)
        require(len(results) == 1, f"its condition has {len(results)} outputs")
        return tensor.truth(results[0])

    def run(trip: Size, carried: list[Datum]) -> loops.Trip:
        following = [*called(body, carried), *store.snapshot()]
        return loops.Trip(going_on(following), [*following[:count], *store.snapshot()])

    before = store.snapshot()
    starts = going_on([*initial, *before])
    is_pure = store.snapshot() == before
    loop = loops.Loop(
        initial=[*initial, *store.snapshot()],
        steps=_steps(body),
        starts=starts,
        body=run,
        goes_on=(lambda trip, after: going_on(after(trip + 1))) if is_pure else None,
    )
    last = lists.tensors(loop.run()[0])
    store.restore(last[count:])
    return last[:count]


def _steps(body: Subgraph) -> dict[int, int]:
    """What a trip adds to each induction variable, and 0 for each value that it passes on."""
    sums = {
        op.outputs: op.inputs
        for op in body.operators
        if op.name == "ADD" and not op.options.get("fused_activation_function")
    }
    steps = {}
    for at, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        terms = sums.get((new,), ())
        added = [t.data for t in terms if t and t.data is not None and t.data.size == 1]
        can_count = old.dtype.kind == "i" and old.dtype.itemsize >= 4
        if new is old:
            steps[at] = 0
        elif can_count and old in terms and added and added[0].ndim <= len(old.shape):
            steps[at] = int(added[0].item())
    return steps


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
