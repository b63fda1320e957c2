"""Runs one model on the same samples in several engines, and finds where they part."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from nnkiln import progress
from nnkiln.errors import NnkilnError
from nnkiln.frontends.builder import Declared, pinned_array
from nnkiln.frontends.options import EVERY_TENSOR
from nnkiln.frontends.outline import Layer, Outline
from nnkiln.ir.model import Model
from nnkiln.ir.types import Array
from nnkiln.pipeline import compile_program
from nnkiln.request import Request
from nnkiln.runtime.compiled import CompiledRunner
from nnkiln.runtime.emulation.runner import EmulatedRunner
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.runner import Runner
from nnkiln.targets import Target
from nnkiln.tuning import Tuning
from nnkiln.verify.differences import Difference, Tolerance, difference
from nnkiln.verify.oracles import NoAnswerError, Oracle, Question, Tensors, oracle_for

Exposed: TypeAlias = tuple[str, ...]
"""The inner tensors that are outputs too."""
Engine: TypeAlias = Callable[[Exposed], list[Tensors]]
"""Gives the outputs of each sample."""


@dataclass(frozen=True)
class Culprit:
    layers: Sequence[Layer]
    """The one that writes the tensor, then any that change it in place."""
    tensor: str
    difference: Difference


@dataclass(frozen=True)
class Verdict:
    """On the compiled code, by one reference."""

    reference: str
    outputs: Mapping[str, Difference] = dataclasses.field(default_factory=dict)
    culprit: Culprit | None = None
    skipped: str | None = None
    """Why the reference gave no answer."""

    @property
    def differs(self) -> bool:
        return not all(found.is_small for found in self.outputs.values())


class Trial:
    def __init__(
        self,
        request: Request,
        target: Target,
        tuning: Tuning,
        samples: Sequence[Mapping[str, Array]],
        tolerance: float | None,
    ) -> None:
        """The samples are one sequence, through which state is carried."""
        self._request, self._target, self._tuning = request, target, tuning
        self._source, self._samples = request.open(), samples
        self._model: Model = self._source.load(request.options)
        given = None if tolerance is None else Tolerance(tolerance, tolerance)
        self._tolerance = given or Tolerance.of(self._model.graph, tuning)
        self._compiled_results: dict[Exposed, list[Tensors]] = {}

    def verdicts(self) -> Iterator[Verdict]:
        yield self._verdict("the interpreter", self._interpreted)
        if oracle := oracle_for(self._source.format, self._request.options):
            try:
                yield self._verdict(oracle.name, partial(self._asked, oracle))
            except NoAnswerError as error:
                yield Verdict(oracle.name, skipped=str(error))

    def _verdict(self, name: str, reference: Engine) -> Verdict:
        verdict = Verdict(name, self._differences(reference, ()))
        if not verdict.differs:
            return verdict
        with progress.stage("looking for the first layer that differs"):
            return dataclasses.replace(verdict, culprit=self._culprit(reference, verdict.outputs))

    def _differences(self, reference: Engine, exposed: Exposed) -> dict[str, Difference]:
        right, found = reference(exposed), self._compiled(exposed)
        return {
            name: difference([x[name] for x in found], [y[name] for y in right], self._tolerance)
            for name in found[0]
            if name in right[0]
        }

    def _culprit(self, reference: Engine, outputs: Mapping[str, Difference]) -> Culprit | None:
        def probe(name: str) -> dict[str, Difference]:
            try:
                return self._differences(reference, (name,))
            except NnkilnError:  # Not every tensor can be an output, in every engine.
                return {}

        def first_in(found: Mapping[str, Difference]) -> Culprit | None:
            for name in writers:
                if name in found and not found[name].is_small:
                    layers = [layer for layer in self._outline.layers if name in layer.writes]
                    return Culprit(layers, name, found[name])
            return None

        writers, everything = self._outline.writers, probe(EVERY_TENSOR)
        if culprit := first_in(everything):
            return culprit
        # Storing every tensor undoes fusion, and may hide the fault. One at a time undoes less.
        names = [name for name in writers if name in everything or not everything]
        seen = dict(outputs)

        def is_wrong(name: str) -> bool:
            if name not in seen and (found := probe(name).get(name)):
                seen[name] = found
            return name in seen and not seen[name].is_small

        last = first_in(outputs)
        end = names.index(last.tensor) if last and last.tensor in names else 0
        bisect.bisect_left(names, True, hi=end, key=is_wrong)
        return first_in(seen)

    def _exposing(self, exposed: Exposed) -> Request:
        options = self._request.options
        wanted = (*options.output_tensors, *exposed)
        return Request(self._request.model, dataclasses.replace(options, output_tensors=wanted))

    def _interpreted(self, exposed: Exposed) -> list[Tensors]:
        return self._run(InterpretedRunner(self._exposing(exposed)), "the interpreter")

    def _compiled(self, exposed: Exposed) -> list[Tensors]:
        if exposed not in self._compiled_results:
            request, target, tuning = self._exposing(exposed), self._target, self._tuning
            runner = (
                CompiledRunner(request, target.name, tuning)
                if target.runs_here()
                else EmulatedRunner(compile_program(self._source, request.options, target, tuning))
            )
            self._compiled_results[exposed] = self._run(runner, "the compiled code")
        return self._compiled_results[exposed]

    def _run(self, runner: Runner, engine: str) -> list[Tensors]:
        results = []
        with progress.stage(f"running {engine}"):
            for number, sample in enumerate(self._samples):
                try:
                    results.append(runner.run(sample))
                except NnkilnError as error:
                    raise NnkilnError(
                        f"{engine} fails on sample {number}: {error}",
                        "if the model does not take such data, give some with --input-dir",
                    ) from error
        return results

    def _asked(self, oracle: Oracle, exposed: Exposed) -> list[Tensors]:
        path, options = self._request.model, self._request.options
        assert isinstance(path, Path)
        start = {s.name: s.initial for s in self._model.states if s.name in options.state}
        for listed in self._outline.inputs:
            if listed.name in options.constants:
                declared = Declared(listed.name, np.dtype(listed.dtype), listed.shape)
                start[listed.name] = pinned_array(declared, options)
        wanted, companions = list(self._compiled(exposed)[0]), self._source.companions(options)
        question = Question(path, companions, options, self._outline, start, self._samples, wanted)
        answers = oracle.answer(question)
        if not exposed and (missing := [name for name in wanted if name not in answers[0]]):
            raise NoAnswerError(f"it does not show '{missing[0]}'")
        return answers

    @cached_property
    def _outline(self) -> Outline:
        return self._source.outline(self._request.options)
