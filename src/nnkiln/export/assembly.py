"""Puts a float model together as a GNAM network: endpoints, states, scales and layers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnkiln.calibration.data import Sample
from nnkiln.errors import located, require
from nnkiln.export import scales, statistics
from nnkiln.export.batches import Batch, as_vectors
from nnkiln.export.emission import Emitter, padded, rounded, split_form
from nnkiln.export.image import Image
from nnkiln.export.lowering import Lowered, lower
from nnkiln.export.preparation import prepare
from nnkiln.export.signals import Filtering, Form, Signal, in_order
from nnkiln.export.statistics import Statistics
from nnkiln.gnam.records import Endpoint, Fragment, Network, State, Tensor, Version
from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F32, I16, I32, Array


@dataclass(frozen=True)
class Settings:
    version: Version
    weight_bits: int = 16
    """Of affine layers: 8 or 16."""
    input_scales: Mapping[str, float] = field(default_factory=dict)
    """For the inputs whose scale factor is not to come from the data."""


@dataclass(frozen=True)
class _End:
    """Where an input or an output meets the layers."""

    signal: Signal
    rotation: tuple[Fragment, ...] = ()
    wide: Form | None = None
    """What an output of int32 holds."""


def assemble(model: Model, data: Iterable[Sample], settings: Settings) -> Network:
    model = prepare(model)
    with np.errstate(all="ignore"):
        lowered = lower(model, settings.version)
    sources = [source.signal for source in lowered.sources]
    states = sources[len(model.inputs) :]
    shapes = [_shape(*pair, lowered) for pair in zip(model.outputs, lowered.outputs, strict=True)]
    outputs = [
        _output(port.name, batch.form, lowered, settings.version)
        for port, batch in zip(model.outputs, lowered.outputs, strict=True)
    ]
    results = [*(end.signal for end in outputs), *lowered.following]
    signals = in_order((*sources, *results))
    inputs = [_input(x, signals, results, lowered, settings) for x in sources[: len(model.inputs)]]

    seen = statistics.measure(model, lowered, signals, data)
    scale = _scales(seen, dict(zip(states, lowered.following, strict=True)))
    for port, end in zip(model.inputs, inputs, strict=True):
        scale[end.signal] = float(F32.type(settings.input_scales.get(port.name, scale[end.signal])))

    wide = {end.signal: end.wide for end in outputs if end.wide}
    given = [*(end.signal for end in inputs), *states]
    computed = [signal for signal in signals if signal.recipe and signal not in given]
    image = _laid_out(lowered.vectors, [*given, *(s for s in computed if s not in wide)], computed)
    emitter = Emitter(lowered.vectors, settings.weight_bits, seen, scale, image)
    places = dict(image.homes)
    for signal in computed:
        with located(signal.label):
            if signal in wide:
                places[signal], scale[signal] = emitter.compute_wide(signal, wide[signal])
            else:
                emitter.compute(signal)

    kept = []
    starts = lowered.sources[len(model.inputs) :]
    for state, (signal, inner), following in zip(
        model.states, starts, lowered.following, strict=True
    ):
        emitter.copy(places[following], places[signal], signal.size)
        initial = as_vectors(state.initial.ravel(), lowered.vectors, inner).T
        image.fill(places[signal], rounded(initial * scale[signal], I16))
        size = padded(signal.size) * lowered.vectors * I16.itemsize
        kept.append(State(state.name, places[signal], size, scale[signal]))

    def endpoint(port: Port, end: _End, shape: tuple[int, ...]) -> Endpoint:
        tensor = Tensor(places[end.signal], shape, I32 if end.wide else I16)
        factor = scale[end.signal]
        is_usable = np.finfo(F32).tiny < factor < np.finfo(F32).max
        require(is_usable, f"'{port.name}' needs the scale factor {factor:g}, which is no float32")
        return Endpoint(port.name, factor, tensor, not end.rotation, end.rotation)

    return Network(
        tuple(map(endpoint, model.inputs, inputs, (fixed_all(p.type.shape) for p in model.inputs))),
        tuple(map(endpoint, model.outputs, outputs, shapes)),
        tuple(emitter.layers),
        tuple(kept),
        bytes(image),
    )


def _shape(port: Port, batch: Batch, lowered: Lowered) -> tuple[int, ...]:
    """The output's shape in the file, whose first axis counts the vectors."""
    vectors, shape = lowered.vectors, batch.shape
    require(
        vectors == 1 or batch.inner == batch.form.size,
        f"output '{port.name}' is {port.type}, but GNAM needs the batch of {vectors} to come first",
    )
    if vectors == 1:
        return shape if len(shape) < 2 or shape[0] == 1 else (1, *shape)
    return shape if len(shape) > 1 and shape[0] == vectors else (vectors, batch.form.size)


def _output(name: str, form: Form, lowered: Lowered, version: Version) -> _End:
    """An activation's own int16 if they are in a usable order, else the int32 of one more layer."""
    pick = form.selection
    # The plugin that reads version 1.1 misreads a last convolution's int16.
    is_misread = pick and version.major == 1 and isinstance(pick.signal.recipe, Filtering)
    if pick and pick.signal.recipe and not is_misread:
        rotation = _as_rotation(pick.places) if version.major > 1 and lowered.vectors == 1 else ()
        if pick.is_in_place or rotation:
            return _End(pick.signal, rotation)
    return _End(Signal(form.size, form, origin=(name,)), wide=form)


def _input(
    source: Signal,
    signals: Sequence[Signal],
    results: Sequence[Signal],
    lowered: Lowered,
    settings: Settings,
) -> _End:
    """If the input is only ever transposed, the endpoint does that in place of a layer."""
    readers = [signal for signal in signals if source in signal.sources]
    if len(readers) != 1 or readers[0] in results or lowered.vectors > 1:
        return _End(source)
    (reader,) = readers
    pick = reader.recipe.selection if isinstance(reader.recipe, Form) else None
    if not pick or reader.curve or reader.size != source.size:
        return _End(source)
    first = next(signal for signal in signals if signal.recipe and signal is not reader)
    is_allowed = settings.version.major > 1 or isinstance(first.recipe, Filtering)
    rotation = _as_rotation(pick.places) if is_allowed else ()
    return _End(reader if rotation else source, rotation)


def _as_rotation(places: Array) -> tuple[Fragment, ...]:
    """The transposition that takes these elements, if there is one."""
    columns = int(places[1]) if len(places) > 1 else 0
    if columns < 2 or len(places) % columns:
        return ()
    matrix = np.arange(len(places)).reshape(-1, columns)
    return (Fragment(*matrix.shape),) if np.array_equal(matrix.T.ravel(), places) else ()


def _scales(
    seen: Mapping[Signal, Statistics], following: Mapping[Signal, Signal]
) -> dict[Signal, float]:
    """A state has the scale of its next value, so that copying one to the other loses nothing."""
    peaks = {signal: measured.peak for signal, measured in seen.items()}
    for state, signal in following.items():
        peaks[signal] = max(peaks[signal], peaks[state])
    scale = {signal: scales.of_signal(signal, seen[signal], peaks[signal]) for signal in seen}
    return scale | {state: scale[signal] for state, signal in following.items()}


def _laid_out(vectors: int, stored: Sequence[Signal], computed: Sequence[Signal]) -> Image:
    spans, groups = {signal: range(signal.size) for signal in stored}, []

    def widen(signal: Signal, start: int, stop: int) -> None:
        spans[signal] = range(min(spans[signal].start, start), max(spans[signal].stop, stop))

    for signal in computed:
        match signal.recipe:
            case Filtering(source, start, width):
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
