"""Measures each signal on calibration data, in floating point."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model, Port
from nnkiln.ir.types import F32, F64, Array
from nnkiln.quantization.calibration.data import Sample
from nnkiln.quantization.calibration.observers import run_over
from nnkiln.quantization.gnam.batches import as_vectors
from nnkiln.quantization.gnam.lowering import Lowered
from nnkiln.quantization.gnam.signals import Signal
from nnkiln.support.errors import require

_SAMPLES_AT_ONCE = 64


@dataclass
class Statistics:
    total: Array
    count: int = 0
    peak: float = 0.0
    """The largest magnitude of an element."""
    sum_peak: float = 0.0
    """The largest magnitude of an element before the activation."""

    @property
    def mean(self) -> Array:
        return self.total / self.count


def measure(
    model: Model, lowered: Lowered, signals: Sequence[Signal], data: Iterable[Sample]
) -> dict[Signal, Statistics]:
    """Evaluate the signals on the data. They are in topological order, inputs and states first."""
    found = {signal: Statistics(np.zeros(signal.size)) for signal in signals}
    sources = [(signal, signal.size) for signal in lowered.inputs]
    sources += ((state.signal, state.inner) for state in lowered.states)
    runs = _sources(model, data)
    while chunk := list(itertools.islice(runs, _SAMPLES_AT_ONCE)):
        count, samples = len(chunk) * lowered.vectors, {}
        for (signal, inner), arrays in zip(sources, zip(*chunk, strict=True), strict=True):
            flat = np.reshape(arrays, (len(chunk), -1))
            samples[signal] = as_vectors(flat, lowered.vectors, inner).reshape(count, -1)
        for signal, seen in found.items():
            used = slice(None) if signal.used is None else signal.used
            with np.errstate(all="ignore"):
                whole = (
                    signal.definition.evaluate(samples) if signal.definition else samples[signal]
                )
                sums = np.broadcast_to(whole, (count, signal.size))[:, used].astype(F64)
                y = samples[signal] = np.zeros((count, signal.size), F32)
                y[:, used] = signal.curve(sums) if signal.curve else sums
            require(
                np.isfinite(sums).all() and np.isfinite(y).all(),
                f"{signal.label} gives NaN or infinity on the calibration data",
                "integers cannot stand for those; check the data and the weights",
            )
            seen.total += y.sum(axis=0, dtype=F64)
            seen.count += count
            seen.peak = max(seen.peak, float(np.abs(y).max()))
            seen.sum_peak = max(seen.sum_peak, float(np.abs(sums).max()))
    return found


def _sources(model: Model, data: Iterable[Sample]) -> Iterator[list[Array]]:
    """The inputs and the states that each run starts with."""
    graph = model.graph
    shown = Graph(graph.inputs, graph.inputs + graph.outputs[len(model.outputs) :], graph.effects)
    ports = tuple(Port("", value.type) for value in graph.inputs)
    return run_over(dataclasses.replace(model, graph=shown, outputs=ports), data)
