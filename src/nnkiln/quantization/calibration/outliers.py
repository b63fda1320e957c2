"""Drops outlier samples, which would stretch the ranges and cost the other samples precision.

Unlike percentile clipping, this judges whole samples and not single elements. So large values that
recur, in one channel of every sample or in more than a few samples, keep their range.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nnkiln.ir.model import Model
from nnkiln.ir.types import Array
from nnkiln.ir.values import Value
from nnkiln.quantization.calibration.data import Data, Sample
from nnkiln.quantization.calibration.deviation import Deviations
from nnkiln.quantization.calibration.observers import Execution, floats_in, run_over

Tracker: TypeAlias = Callable[[Data, str], Iterable[Sample]]
"""Iterates over the samples for a named stage, and may show a progress bar."""

_MIN_RATIO = 4
"""An outlier's peak is at least this many times the others', so it costs them two bits or more."""
_MAX_SPIKE_SHARE = 0.01
"""A spike is at most this share of a sample. More may be a real event, like the start of speech."""
_HARMLESS_ERROR = 0.01
_MIN_GAIN = 1.5
"""The factor by which leaving outliers out has to lower the other samples' error."""
_MAX_LISTED = 10


Built = TypeVar("Built")


class Calibrated(NamedTuple, Generic[Built]):
    built: Built
    errors: Deviations
    """The errors over all the samples, outliers included."""
    outliers: Sequence[int] = ()
    """The numbers of the samples that the ranges do not cover."""


def calibrate(
    model: Model,
    data: Data,
    build: Callable[[Data], Built],
    measure: Callable[[Built, Data], Deviations],
    track: Tracker,
    keep_outliers: bool = False,
) -> Calibrated[Built]:
    """Quantise with all the data, or without its outliers if that measurably helps the rest."""
    built = build(data)
    whole = Calibrated(built, measure(built, data))
    if keep_outliers:
        return whole
    loud = _loud_samples(model, track(data, "looking for outliers"), len(data))
    if not (outliers := sorted(_spiked_samples(data) | loud)):
        return whole
    rest = without(data, outliers)
    trimmed = build(rest)
    pairs = zip(measure(built, rest).outputs, measure(trimmed, rest).outputs, strict=True)
    if any(old.typical > max(_HARMLESS_ERROR, _MIN_GAIN * new.typical) for old, new in pairs):
        return Calibrated(trimmed, measure(trimmed, data), outliers)
    return whole


def outlier_warning(outliers: Sequence[int]) -> Iterator[str]:
    if outliers:
        listed = ", ".join(map(str, outliers[:_MAX_LISTED]))
        more = f" and {len(outliers) - _MAX_LISTED:,} more" * (len(outliers) > _MAX_LISTED)
        yield (
            f"left out of calibration as outliers: sample {listed}{more}\n"
            "  they saturate, since covering them would cost the other samples their precision\n"
            "  if such samples matter, give more of them or add --keep-outliers"
        )


def _spiked_samples(data: Data) -> set[int]:
    """The few samples with isolated, far too large input elements, such as no-data pixels."""
    found = set()
    for column in zip(*(sample.inputs for sample in data), strict=True):
        if column[0].dtype.kind != "f":
            continue
        peaks = [(peak, at) for at, x in enumerate(column) if x.size and (peak := _peak(x))]
        limit = min(max(3, len(peaks) // 100), (len(peaks) + 1) // 4)
        usual, suspects = _far_above(peaks, limit, _MIN_RATIO)
        for at in suspects:
            beyond = np.count_nonzero(np.abs(column[at]) > _MIN_RATIO * usual)
            if beyond <= max(1, _MAX_SPIKE_SHARE * column[at].size):
                found.add(at)
    return found


def _loud_samples(model: Model, samples: Iterable[Sample], count: int) -> set[int]:
    """The very few samples, of `count`, in which the peak of any tensor is far above the usual."""
    limit = _max_loud(count)
    if not limit:
        return set()
    peaks: dict[Value, float] = {}
    # For each tensor, a heap of its highest peaks and their samples, and how often it was not zero.
    highest: dict[Value, list[tuple[float, int]]] = defaultdict(list)
    active: Counter[Value] = Counter()

    def observe(step: Execution) -> None:
        for value, x in floats_in(step):
            peaks[value] = max(peaks.get(value, 0), _peak(x))

    for number, _ in enumerate(run_over(model, samples, observe)):
        for value, peak in peaks.items():
            if 0 < peak < np.inf:
                active[value] += 1
                push = heapq.heappush if len(highest[value]) <= limit else heapq.heappushpop
                push(highest[value], (peak, number))
        peaks.clear()

    found: set[int] = set()
    for value, heap in highest.items():  # from the inputs on, so causes come before effects
        # An inner tensor may be a square, such as a power spectrum.
        ratio = _MIN_RATIO if value in model.graph.inputs else _MIN_RATIO**2
        _, suspects = _far_above(heap, _max_loud(active[value]), ratio)
        if len(found | suspects) <= limit:
            found |= suspects
    return found


def _max_loud(count: int) -> int:
    """The most samples that may be outliers: one from 8 samples on, and one more per doubling."""
    return max(count.bit_length() - 3, 0)


def _far_above(
    peaks: Iterable[tuple[float, int]], limit: int, ratio: float
) -> tuple[float, set[int]]:
    """The usual peak (the highest but `limit`), and the samples above `ratio` times that.

    Silent samples are not among `peaks`, or the only events in silence would be outliers.
    """
    top = heapq.nlargest(limit + 1, peaks)
    usual = top[-1][0] if top else 0.0
    return usual, {number for peak, number in top if peak > ratio * usual}


def _peak(x: Array) -> float:
    return max(float(x.max()), -float(x.min()))


def without(data: Data, numbers: Collection[int]) -> Data:
    """The data without these samples. If one started a sequence, the next sample starts it."""
    kept, starts, dropped = [], False, set(numbers)
    for number, sample in enumerate(data):
        starts |= sample.starts_sequence
        if number not in dropped:
            kept.append(sample._replace(starts_sequence=starts))
            starts = False
    return kept
