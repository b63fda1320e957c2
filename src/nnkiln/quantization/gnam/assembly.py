"""Converts a float model to a GNAM network: lowers it, picks scales, and emits the layers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnkiln.formats.gnam import plugin
from nnkiln.formats.gnam.records import Endpoint, Fragment, Network, Tensor, Version
from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F32, I16, I32
from nnkiln.ir.values import topological_sort
from nnkiln.quantization.calibration.data import Sample
from nnkiln.quantization.gnam import scales, statistics
from nnkiln.quantization.gnam.batches import Batch
from nnkiln.quantization.gnam.emission import Emitter, split_form
from nnkiln.quantization.gnam.image import Image
from nnkiln.quantization.gnam.lowering import LoweredState, lower
from nnkiln.quantization.gnam.preparation import prepare
from nnkiln.quantization.gnam.signals import Conv1d, Form, Pick, Signal
from nnkiln.quantization.gnam.statistics import Statistics
from nnkiln.support.errors import located, require


@dataclass(frozen=True)
class Settings:
    version: Version
    weight_bits: int = 16
    """The width of affine layers' weights: 8 or 16."""
    input_scales: Mapping[str, float] = field(default_factory=dict)
    """Scale factors that the user gave for inputs. The others come from calibration."""


@dataclass(frozen=True)
class _PendingEndpoint:
    """An input or an output before it has an offset and a scale."""

    name: str
    shape: tuple[int, ...]
    signal: Signal
    rotation: tuple[Fragment, ...] = ()
    wide: Form | None = None
    """For an int32 output, the form that it holds. None for int16."""

    def endpoint(self, offset: int, scale: float) -> Endpoint:
        is_usable = np.finfo(F32).tiny < scale < np.finfo(F32).max
        require(is_usable, f"'{self.name}' needs the scale factor {scale:g}, which is no float32")
        tensor = Tensor(offset, self.shape, I32 if self.wide else I16)
        return Endpoint(self.name, scale, tensor, interleaved=True, rotation=self.rotation)


def assemble(model: Model, data: Iterable[Sample], settings: Settings) -> Network:
    model = prepare(model)
    with np.errstate(all="ignore"):
        lowered = lower(model, settings.version)
    outputs = [
        _output(port, batch, lowered.vectors, settings.version)
        for port, batch in zip(model.outputs, lowered.outputs, strict=True)
    ]
    results = [*(end.signal for end in outputs), *(state.following for state in lowered.states)]
    roots = (*lowered.inputs, *(state.signal for state in lowered.states), *results)
    signals = topological_sort(roots, lambda signal: signal.sources, skip=lambda _: False)
    inputs = []
    for port, source in zip(model.inputs, lowered.inputs, strict=True):
        end = _PendingEndpoint(port.name, fixed_all(port.type.shape), source)
        is_rotatable = lowered.vectors == 1
        inputs.append(_rotated(end, signals, results, settings.version) if is_rotatable else end)

    seen = statistics.measure(model, lowered, signals, data)
    scale = _scales(seen, lowered.states)
    for end in inputs:
        scale[end.signal] = float(F32.type(settings.input_scales.get(end.name, scale[end.signal])))

    given = [*(end.signal for end in inputs), *(state.signal for state in lowered.states)]
    wide = {end.signal: end.wide for end in outputs if end.wide}
    computed = [signal for signal in signals if signal.definition and signal not in given]
    image = _laid_out(lowered.vectors, [*given, *(s for s in computed if s not in wide)], computed)
    emitter = Emitter(lowered.vectors, settings.weight_bits, seen, scale, image)
    places = dict(image.homes)
    for signal in computed:
        with located(signal.label):
            if signal in wide:
                places[signal], scale[signal] = emitter.compute_wide(signal, wide[signal])
            else:
                emitter.compute(signal)
    states = tuple(map(emitter.keep, lowered.states))

    def endpoints(ends: Iterable[_PendingEndpoint]) -> tuple[Endpoint, ...]:
        return tuple(end.endpoint(places[end.signal], scale[end.signal]) for end in ends)

    network = Network(
        endpoints(inputs), endpoints(outputs), tuple(emitter.layers), states, bytes(image)
    )
    return plugin.conform(network, settings.version)


def _output(port: Port, batch: Batch, vectors: int, version: Version) -> _PendingEndpoint:
    """Output an existing int16 signal if its order is usable, else add a layer that gives int32."""
    form, shape, inner = batch
    require(
        vectors == 1 or inner == form.size,
        f"output '{port.name}' is {port.type}, but GNAM needs the batch of {vectors} to come first",
    )
    if (shape[0] if len(shape) > 1 else 1) != vectors:
        shape = (1, *shape) if vectors == 1 else (vectors, form.size)
    pick = form.selection
    # The plugin that reads version 1.1 misreads a last convolution's int16.
    is_misread = pick and version.major == 1 and isinstance(pick.signal.definition, Conv1d)
    if pick and pick.signal.definition and not is_misread:
        rotation = pick.rotation if version.major > 1 and vectors == 1 else ()
        if pick.is_in_place or rotation:
            return _PendingEndpoint(port.name, shape, pick.signal, rotation)
    return _PendingEndpoint(
        port.name, shape, Signal(form.size, form, origin=(port.name,)), wide=form
    )


def _rotated(
    end: _PendingEndpoint, signals: Sequence[Signal], results: Sequence[Signal], version: Version
) -> _PendingEndpoint:
    """If an input's only reader transposes it, let the endpoint's rotation do that instead."""
    match [signal for signal in signals if end.signal in signal.sources]:
        case [Signal(end.signal.size, Form(selection=Pick() as pick), curve=None) as reader] if (
            reader not in results
        ):
            first = next(signal for signal in signals if signal.definition and signal is not reader)
            is_allowed = version.major > 1 or isinstance(first.definition, Conv1d)
            if is_allowed and pick.rotation:
                return dataclasses.replace(end, signal=reader, rotation=pick.rotation)
    return end


def _scales(
    seen: Mapping[Signal, Statistics], states: Sequence[LoweredState]
) -> dict[Signal, float]:
    """Each signal's scale. A state shares that of its next value, so that copying is lossless."""
    peaks = {signal: measured.peak for signal, measured in seen.items()}
    for state in states:
        peaks[state.following] = max(peaks[state.following], peaks[state.signal])
    scale = {signal: scales.of_signal(signal, seen[signal], peaks[signal]) for signal in seen}
    return scale | {state.signal: scale[state.following] for state in states}


def _laid_out(vectors: int, stored: Sequence[Signal], computed: Sequence[Signal]) -> Image:
    """Allocate the `stored` signals, with the padding and adjacency that their readers need."""
    spans, groups = {signal: range(signal.size) for signal in stored}, []

    def widen(signal: Signal, start: int, stop: int) -> None:
        spans[signal] = range(min(spans[signal].start, start), max(spans[signal].stop, stop))

    for signal in computed:
        match signal.definition:
            case Conv1d(source, start, width):
                widen(source, start, start + width)
            case Form() as form:
                with located(signal.label):
                    form = split_form(form)
                groups.append(list(form.matrices))
                for pick in form.picks:
                    widen(pick.signal, 0, form.size)
    image = Image(vectors)
    image.place(groups, spans)
    return image
