"""Differential testing: runs a model in several engines, and finds where they first differ."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TypeAlias

import numpy as np

from nnkiln.driver import engines
from nnkiln.driver.options import Options
from nnkiln.frontends.builder import Declared, pinned_array
from nnkiln.frontends.options import EVERY_TENSOR
from nnkiln.frontends.outline import Layer, Outline
from nnkiln.ir.model import Model
from nnkiln.ir.types import Array
from nnkiln.ir.values import Value
from nnkiln.runtime.evidence import Evidence, Strength, assess
from nnkiln.runtime.runner import Runner
from nnkiln.support import progress
from nnkiln.support.errors import NnkilnError
from nnkiln.verification.differences import (
    Difference,
    Differences,
    Tensors,
    Tolerance,
    are_small,
    difference,
    gaps,
)
from nnkiln.verification.oracles import NoAnswerError, Oracle, OracleInput, oracle_for
from nnkiln.verification.rounding import Replay, rounds_sums

Exposed: TypeAlias = tuple[str, ...]
"""The names of the inner tensors that are made outputs too."""
Engine: TypeAlias = Callable[[Exposed, int], list[Tensors]]
"""Runs the first `count` samples with some inner tensors exposed, and returns the outputs."""

_MAX_LAYER_BYTES = 1 << 27
"""The memory for inner tensors. Layers are compared on as many samples as fit, at least one."""
_MIN_GOOD_SHARE = 0.5
"""The share of inner tensors that must be informative, if the outputs are not."""


@dataclass(frozen=True)
class Culprit:
    layers: Sequence[Layer]
    """The layer that writes the tensor, then any that modify it in place."""
    tensor: str
    difference: Difference


@dataclass(frozen=True)
class Verdict:
    """The result of comparing the compiled code with one reference engine."""

    reference: str
    outputs: Differences = dataclasses.field(default_factory=dict)
    layers: Differences | None = None
    """The layer-by-layer differences, if the outputs alone prove too little.

    Both sides compute each tensor from the same operands. Tensors with nothing to compare are left
    out, and it is empty if the engine exposes no inner tensors.
    """
    culprit: Culprit | None = None
    skipped: str | None = None
    """Why the reference gave no answer."""
    flaws: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For each output whose agreement proves little or nothing, the reason."""
    is_conclusive: bool = True
    """Whether enough was compared. If an output has a flaw, inner tensors must make up for it."""

    @property
    def differs(self) -> bool:
        return not (are_small(self.outputs) and are_small(self.layers or {}))


class Comparison:
    def __init__(
        self,
        options: Options,
        samples: Sequence[Mapping[str, Array]],
        tolerance: float | None,
    ) -> None:
        """The samples are one sequence, through which state is carried."""
        self._options, self._source, self._samples = options, options.open(), samples
        self._model: Model = self._source.load(options)
        given = None if tolerance is None else Tolerance(tolerance, tolerance, is_given=True)
        self._tolerance = given or Tolerance.of(self._model.graph, options)
        self._may_round_apart = not given and rounds_sums(self._model.graph)
        self._compiled = cache(self._build_and_run)

    def verdicts(self) -> Iterator[Verdict]:
        yield self._verdict("the interpreter", self._interpreted, self._compiled)
        if oracle := oracle_for(self._source.format, self._options):
            try:
                asked = partial(self._asked, oracle)
                if self._model.draws:
                    yield self._verdict_without_draws(oracle.name, asked)
                else:
                    yield self._verdict(oracle.name, asked, asked)
            except NoAnswerError as error:
                yield Verdict(oracle.name, skipped=str(error))

    def _verdict(self, name: str, reference: Engine, followed: Engine) -> Verdict:
        """Compare with `reference`. A layer-by-layer check takes its tensors from `followed`."""
        outputs, is_close = self._differences(reference, ())
        shown = assess(self._model, self._samples, self._compiled((), len(self._samples)))
        flaws = {output: each.flaw for output, each in shown.items() if each.flaw}
        loose = (output for output, found in outputs.items() if found.is_loose and not is_close)
        flaws |= dict.fromkeys(loose, "can be changed wholly by a near tie")
        flaws = {output: flaw for output, flaw in flaws.items() if outputs[output].is_small}
        is_conclusive = all(each.strength is not Strength.NONE for each in shown.values())

        layers = None
        # A model that selects by its data, such as a detector, hides much of what it computes.
        selects = bool(self._model.measured_sizes) and followed is self._compiled
        if (self._may_round_apart and not is_close) or (is_conclusive and (flaws or selects)):
            layers, inner = self._layer_by_layer(followed)
            good = sum(each.strength is Strength.GOOD for each in inner)
            is_conclusive &= not flaws or good >= max(_MIN_GOOD_SHARE * len(inner), 1)
        culprit = self._first_in(layers or {})
        if not (culprit or are_small(outputs)):
            with progress.stage("looking for the first layer that differs"):
                culprit = self._culprit(reference, outputs)
        return Verdict(name, outputs, layers, culprit, flaws=flaws, is_conclusive=is_conclusive)

    def _verdict_without_draws(self, name: str, reference: Engine) -> Verdict:
        """Another runtime draws other numbers. So only the layers are compared, on its numbers."""
        layers, _ = self._layer_by_layer(reference)
        drawn = _drawn(self._loaded((EVERY_TENSOR,))) if layers else set()
        layers = {tensor: found for tensor, found in layers.items() if tensor not in drawn}
        if not layers:
            raise NoAnswerError("it draws other random numbers")
        return Verdict(name, {}, layers, self._first_in(layers))

    def _differences(self, reference: Engine, exposed: Exposed) -> tuple[Differences, bool]:
        """The outputs' differences, and whether they pass with no allowance for rounding noise."""
        count = len(self._samples)
        right = reference(exposed, count)
        found = gaps(self._compiled(exposed, count), right, self._tolerance)
        strict = {name: difference(gap, self._tolerance) for name, gap in found.items()}
        may_be_noise = any(gap.overlooked for gap in found.values())
        if are_small(strict) or not (self._may_round_apart or may_be_noise):
            return strict, are_small(strict)
        with progress.stage("measuring what rounding can change"):
            replay = Replay(self._loaded(exposed), self._samples)
            return replay.differences(found, self._tolerance), False

    def _layer_by_layer(self, engine: Engine) -> tuple[Differences, list[Evidence]]:
        """Compare each of the engine's tensors with what the interpreter makes of its operands.

        Also returns how informative each tensor is.
        """
        try:
            whole = self._loaded((EVERY_TENSOR,))
            pairs = zip(whole.outputs, whole.graph.outputs, strict=False)
            ports = [port for port, value in pairs if not value.node.is_static]
            size = sum(port.type.max_bytes for port in ports)
            samples = self._samples[: max(_MAX_LAYER_BYTES // max(size, 1), 1)]
            exposed = tuple(port.name for port in ports)
            found = engine(exposed, len(samples))
            with progress.stage("comparing layer by layer"):
                model = self._loaded(exposed)
                replay, tolerance = Replay(model, samples, found), self._tolerance
                layers = replay.differences(gaps(found, replay.results, tolerance), tolerance)
        except NnkilnError:  # Not every tensor can be an output, in every engine.
            return {}, []
        shown = assess(model, samples, found)
        blank = {name for name, each in shown.items() if each.strength is Strength.NONE}
        kept = {name: d for name, d in layers.items() if not (d.is_small and name in blank)}
        return kept, list(shown.values())

    def _first_in(self, found: Differences) -> Culprit | None:
        for name in self._outline.writers:
            if name in found and not found[name].is_small:
                layers = [layer for layer in self._outline.layers if name in layer.writes]
                return Culprit(layers, name, found[name])
        return None

    def _culprit(self, reference: Engine, outputs: Differences) -> Culprit | None:
        """Find the first layer that differs: with all tensors exposed, or else by bisection."""

        def probe(name: str) -> Differences:
            try:
                return self._differences(reference, (name,))[0]
            except NnkilnError:
                return {}

        everything = probe(EVERY_TENSOR)
        if culprit := self._first_in(everything):
            return culprit
        # Storing every tensor undoes fusion, and may hide the fault. One at a time undoes less.
        names = [name for name in self._outline.writers if name in everything or not everything]
        seen = dict(outputs)

        def is_wrong(name: str) -> bool:
            if name not in seen and (found := probe(name).get(name)):
                seen[name] = found
            return name in seen and not seen[name].is_small

        last = self._first_in(outputs)
        end = names.index(last.tensor) if last and last.tensor in names else 0
        bisect.bisect_left(names, True, hi=end, key=is_wrong)
        return self._first_in(seen)

    def _loaded(self, exposed: Exposed) -> Model:
        return self._source.load(self._exposing(exposed))

    def _exposing(self, exposed: Exposed) -> Options:
        wanted = (*self._options.output_tensors, *exposed)
        options = dataclasses.replace(self._options, output_tensors=wanted)
        # A budget is for the model's own outputs, and has no room for more.
        return dataclasses.replace(options, max_ram=None, max_flash=None) if exposed else options

    def _interpreted(self, exposed: Exposed, count: int) -> list[Tensors]:
        return self._run(engines.interpreted(self._exposing(exposed)), count, "the interpreter")

    def _build_and_run(self, exposed: Exposed, count: int) -> list[Tensors]:
        return self._run(engines.anywhere(self._exposing(exposed)), count, "the compiled code")

    def _run(self, runner: Runner, count: int, engine: str) -> list[Tensors]:
        results = []
        with progress.stage(f"running {engine}"):
            for number, sample in enumerate(self._samples[:count]):
                try:
                    results.append(runner.run(sample))
                except NnkilnError as error:
                    raise NnkilnError(
                        f"{engine} fails on sample {number}: {error}",
                        "if the model does not take such data, give some with --input-dir",
                    ) from error
        return results

    def _asked(self, oracle: Oracle, exposed: Exposed, count: int) -> list[Tensors]:
        model, options = self._options.model, self._options
        start = {s.name: s.initial for s in self._model.states if s.name in options.state}
        for listed in self._outline.inputs:
            if listed.name in options.constants:
                declared = Declared(listed.name, np.dtype(listed.dtype), listed.shape)
                start[listed.name] = pinned_array(declared, options)
        wanted = [port.name for port in self._loaded(exposed).outputs]
        companions, samples = self._source.companions(options), self._samples[:count]
        question = OracleInput(model, companions, options, self._outline, start, samples, wanted)
        answers = oracle.answer(question)
        if not exposed and (missing := [name for name in wanted if name not in answers[0]]):
            raise NoAnswerError(f"it does not show '{missing[0]}'")
        return answers

    @cached_property
    def _outline(self) -> Outline:
        return self._source.outline(self._options)


def _drawn(model: Model) -> set[str]:
    """The outputs that depend on the random generator other than through another output."""
    shown = model.graph.outputs[: len(model.outputs)]
    hidden, reached, is_shown = {model.graph.inputs[-1]}, set[Value](), set(shown)
    for node in model.graph.nodes:
        if not hidden.isdisjoint(node.args):
            reached.update(node.results)
            hidden.update(value for value in node.results if value not in is_shown)
    return {port.name for port, value in zip(model.outputs, shown, strict=True) if value in reached}
