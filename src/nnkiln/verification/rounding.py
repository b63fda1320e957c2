"""Estimates how far correct engines can differ, by perturbing the interpreter's arithmetic.

When a model rounds float sums to integers, the order of summation decides which way a near tie
goes. That changes the result by a whole quantisation step, which later layers spread. No fixed
tolerance fits all such models, so the interpreter runs with the operand of each rounding nudged,
and the change in each tensor is measured. In any model, a run with jitter in its sums finds the
small elements that are mostly cancellation error.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from nnkiln.backend.package.tolerance import Magnitudes
from nnkiln.driver.self_test_vectors import as_sample
from nnkiln.ir import ops
from nnkiln.ir.composites import Composite
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.types import F64, Array
from nnkiln.ir.values import Node, Value
from nnkiln.quantization.calibration.jitter import jittered
from nnkiln.quantization.calibration.observers import Execution, run_over
from nnkiln.support.errors import NnkilnError
from nnkiln.verification.differences import (
    Differences,
    Gap,
    Tensors,
    Tolerance,
    difference,
    gaps,
)

Perturbation: TypeAlias = Callable[[Execution], Sequence[Array]]
"""Returns perturbed results for one execution of a node."""

_ROUNDINGS = tuple(map(ops.Map, ("rint", "trunc", "floor", "ceil")))
_NUDGE_SHARE = 0.1
"""The size of a perturbation, relative to the tolerance for floats."""
_MIN_NUDGE = 1 / 128
"""The smallest nudge when whole models are compared, in quantisation steps.

It is far above float error, since by the last layers it is the steps that earlier layers lost that
decide near ties.
"""
_MAX_PAIRS = 6


def rounds_sums(graph: Graph) -> bool:
    return any(_roundings(graph).values())


class Replay:
    """Runs the interpreter on a sequence of samples, both exactly and with perturbations."""

    def __init__(
        self, model: Model, samples: Sequence[Mapping[str, Array]], followed: Sequence[Tensors] = ()
    ) -> None:
        """`followed` has another engine's outputs for each sample.

        Each of them is computed here too, but its readers get the other engine's value. With inner
        tensors exposed, errors therefore do not accumulate, and no layer is blamed for earlier
        ones.
        """
        self._model, self._followed = model, followed
        self._samples = [as_sample(model, inputs) for inputs in samples]
        self._roundings = _roundings(model.graph)
        names = (port.name for port in model.outputs)
        self._values = dict(zip(names, model.graph.outputs, strict=False))
        self._names = {value: name for name, value in self._values.items()}
        self.results = self._run(lambda step: step.results)

    def differences(self, found: Mapping[str, Gap], tolerance: Tolerance) -> Differences:
        """Judge the gaps, adding perturbed runs to the allowance until all pass or none is left."""
        judged = {name: difference(gap, tolerance) for name, gap in found.items()}
        benign: dict[str, list[Gap]] = {name: [] for name in found if not judged[name].is_small}
        noise = self._noise([name for name in benign if found[name].overlooked], tolerance)

        def judge(name: str) -> None:
            judged[name] = difference(found[name], tolerance, benign[name], noise.get(name, 0))

        for name in noise:
            judge(name)
        runs = self._nudged(tolerance)
        while not all(judged[name].is_small for name in benign) and (run := next(runs, None)):
            for name, gap in self._gaps(run, benign, tolerance).items():
                benign[name].append(gap)
                judge(name)
        return judged

    def _gaps(
        self, run: Sequence[Tensors], names: Collection[str], tolerance: Tolerance
    ) -> dict[str, Gap]:
        doubted = [{name: tensors[name] for name in names} for tensors in run]
        return gaps(doubted, self.results, tolerance)

    def _noise(self, names: Collection[str], tolerance: Tolerance) -> dict[str, float]:
        """The error that jitter causes in each tensor's small elements, if beyond the tolerance."""
        random, size = np.random.default_rng(0), _NUDGE_SHARE * tolerance.floats
        with suppress(NnkilnError):  # A disturbed index may be out of range.
            if names:
                run = self._run(partial(jittered, size=size, random=random))
                found = self._gaps(run, names, tolerance).items()
                return {name: gap.overlooked.error for name, gap in found if gap.overlooked}
        return {}

    def _nudged(self, tolerance: Tolerance) -> Iterator[list[Tensors]]:
        """Yield nudged runs in pairs of opposite sign, so that each near tie flips in one."""
        if tolerance.is_given or not any(self._roundings.values()):
            return
        least = 0 if self._followed else _MIN_NUDGE

        def nudge(random: np.random.Generator, sign: int, step: Execution) -> Sequence[Array]:
            if step.node not in self._roundings:
                return step.results
            (x,) = step.operands
            allowed = tolerance.floats * Magnitudes.of([x], tolerance.floats).at(x)
            reach = np.maximum(_NUDGE_SHARE * allowed, least)
            shifts = (reach * random.choice([-sign, sign], x.shape)).astype(x.dtype)
            return [np.asarray(step.node.op.evaluate(np.asarray(x + shifts)))]

        for seed, sign in itertools.product(range(_MAX_PAIRS), (1, -1)):
            with suppress(NnkilnError):
                yield self._run(partial(nudge, np.random.default_rng(seed), sign))

    def _run(self, perturb: Perturbation) -> list[Tensors]:
        results: list[Tensors] = []
        own: dict[Value, Array] = {}

        def followed(value: Value, x: Array) -> Array:
            if not (self._followed and value in self._names):
                return x
            own[value] = x.astype(value.dtype, copy=False)
            theirs = self._followed[len(results)].get(self._names[value])
            return x if theirs is None or theirs.size != x.size else theirs.reshape(x.shape)

        def steer(step: Execution) -> list[Array]:
            return list(map(followed, step.node.results, perturb(step)))

        for outputs in run_over(self._model, self._samples, steer, "sample"):
            named = zip(self._values.items(), outputs, strict=True)
            results.append({name: own.get(value, y) for (name, value), y in named})
        return results


def _roundings(graph: Graph) -> dict[Node, bool]:
    """The rounding nodes to nudge, and for each whether its operand depends on a float sum."""
    found: dict[Node, bool] = {}
    inexact: set[Value] = set()
    for node in (node for node in graph.nodes if not node.is_static):
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            found |= _roundings(body)
        follows = not inexact.isdisjoint(node.args)
        truncates = follows and isinstance(node.op, ops.Cast) and node.op.dtype.kind in "iu"
        # Integer layers round in float64 where that is exact.
        if truncates or (node.op in _ROUNDINGS and (follows or node.args[0].dtype != F64)):
            found[node] = follows
        elif follows or isinstance(node.op, ops.Anchor | Composite | Control):
            inexact.update(value for value in node.results if value.type.is_float)
    return found
