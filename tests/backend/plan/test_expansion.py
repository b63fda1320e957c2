"""The one expression that a kernel's ops become."""

from functools import reduce

from backend.plan import buffered
from ir.graphs import argument

from nnkiln.ir import ops


def test_a_value_with_two_readers_is_expanded_once(monkeypatch):
    """Otherwise the time to compile would double with each of the squares."""
    plan = buffered.of_function(lambda x: reduce(lambda y, _: y * y, range(8), x), argument(16))
    expanded, element = [], ops.Map.element
    monkeypatch.setattr(ops.Map, "element", lambda *args: expanded.append(args) or element(*args))
    (call,) = plan.calls
    call.nests()
    assert len(expanded) == 8
