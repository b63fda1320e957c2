"""Cuts a net that may have been written for training down to what inference runs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TypeAlias

from nnkiln.errors import NnkilnError, located, require
from nnkiln.frontends.caffe.reader import Layer, Net, Record

_Shape: TypeAlias = Sequence[int] | None


@dataclass(eq=False)
class Blob:
    """One value of a blob. A layer that works in place makes another of the same name."""

    name: str
    is_learned: bool = False
    """Whether any weights lead to it. If none do, what a loss reads is a label."""


@dataclass(frozen=True)
class Step:
    layer: Layer
    bottoms: tuple[Blob, ...]
    tops: tuple[Blob, ...]


@dataclass(frozen=True)
class Deployment:
    inputs: dict[Blob, _Shape]
    steps: list[Step]
    outputs: list[Blob]
    """The blobs that no step reads, in the order of the file."""


def tested_layers(net: Net) -> list[Layer]:
    """The layers that the net's rules include in the TEST phase."""
    state = net.fields.get("state", {})
    return [layer for layer in map(_after_training, net.layers) if _is_included(layer, state)]


def deployed(net: Net, layers: Sequence[Layer], learned: Container[Layer]) -> Deployment:
    """`layers` of `net` without the losses, with the data layers as inputs."""
    declared = dict(_net_inputs(net.fields))
    # A snapshot from training has no data layers but those of the TRAIN phase.
    for layer in filter(_is_source, (*layers, *net.layers)):
        with located(str(layer)):
            for name, shape in zip(layer.tops, _shapes(layer), strict=False):
                declared.setdefault(name, shape)
    inputs = {Blob(name): shape for name, shape in declared.items()}
    steps, read = _wired(layers, inputs, learned)

    computable = set(inputs)  # which leaves out whatever is computed from a loss
    for step in steps:
        if computable.issuperset(step.bottoms):
            computable.update(step.tops)
    outputs = [top for step in steps for top in step.tops if top in computable and top not in read]
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.tops):
            needed.update(step.bottoms)
            kept.append(step)

    # Labels go; an input that the file declares and nothing reads stays.
    fed = {top for layer in net.layers if layer.type.endswith("Data") for top in layer.tops}
    needed.update(blob for blob in inputs if blob not in read and blob.name not in fed)
    return Deployment({b: shape for b, shape in inputs.items() if b in needed}, kept[::-1], outputs)


def _wired(
    layers: Sequence[Layer], inputs: Iterable[Blob], learned: Container[Layer]
) -> tuple[list[Step], set[Blob]]:
    """The steps, and the blobs that cannot be outputs: those that a step reads, and labels."""
    current = {blob.name: blob for blob in inputs}
    steps, read = [], set[Blob]()
    for layer in layers:
        if _is_source(layer):
            continue
        bottoms = tuple(_find(name, current, layer) for name in layer.bottoms)
        if _is_for_training(layer):
            read.update(blob for blob in bottoms if not blob.is_learned)
            current.update((name, Blob(name)) for name in layer.tops)
        elif _is_inserted_split(layer):
            current.update(dict.fromkeys(layer.tops, bottoms[0]))
        else:
            is_learned = layer in learned or any(blob.is_learned for blob in bottoms)
            tops = tuple(Blob(name, is_learned) for name in layer.tops)
            current.update(zip(layer.tops, tops, strict=True))
            steps.append(Step(layer, bottoms, tops))
            read.update(bottoms)
    return steps, read


def _after_training(layer: Layer) -> Layer:
    """A BatchNorm in a snapshot is set up to gather statistics. It is there to use them now."""
    if layer.type != "BatchNorm" or layer.fields.get("phase") != "TRAIN":
        return layer
    section = layer.fields.get("batch_norm_param", {}) | {"use_global_stats": True}
    return replace(layer, fields=layer.fields | {"include": (), "batch_norm_param": section})


def _find(name: str, current: dict[str, Blob], layer: Layer) -> Blob:
    if name not in current:
        raise NnkilnError(
            f"{layer}: it reads '{name}', which is neither an input nor the top of an earlier "
            "layer of the TEST phase"
        )
    return current[name]


def _is_included(layer: Layer, state: Record) -> bool:
    def holds(rule: Record) -> bool:
        level, stages = state.get("level", 0), set(state.get("stage", ()))
        return (
            rule.get("phase", "TEST") == "TEST"
            and rule.get("min_level", level) <= level <= rule.get("max_level", level)
            and stages.issuperset(rule.get("stage", ()))
            and stages.isdisjoint(rule.get("not_stage", ()))
        )

    include, exclude = layer.fields.get("include", ()), layer.fields.get("exclude", ())
    require(not (include and exclude), f"{layer}: it has both include and exclude rules")
    return any(map(holds, include)) if include else not any(map(holds, exclude))


def _is_source(layer: Layer) -> bool:
    return layer.type == "Input" or (layer.type.endswith("Data") and not layer.bottoms)


def _is_for_training(layer: Layer) -> bool:
    return layer.type.endswith(("Loss", "Accuracy", "Evaluate")) or layer.type == "HDF5Output"


def _is_inserted_split(layer: Layer) -> bool:
    """Caffe puts one after each blob with several readers, and saves it with the weights."""
    return layer.type == "Split" and layer.name.endswith("_split") and len(layer.bottoms) == 1


def _net_inputs(fields: Record) -> Iterator[tuple[str, _Shape]]:
    names, dims = fields.get("input", ()), fields.get("input_dim", ())
    shapes = fields.get("input_shape", ())
    require(not (dims and shapes), "the net has both input_dim and input_shape")
    require(
        len(dims) in (0, 4 * len(names)),
        f"the net has {len(dims)} input_dim for {len(names)} input(s), and each needs 4",
    )
    shapes = shapes or [dims[at : at + 4] for at in range(0, len(dims), 4)] or [None] * len(names)
    require(len(shapes) == len(names), f"the net has {len(shapes)} shape(s) for {list(names)}")
    return zip(names, shapes, strict=True)


def _shapes(layer: Layer) -> Iterator[_Shape]:
    """The shape of each top of a source, where the layer gives it."""
    shapes: Sequence[_Shape]
    if layer.type == "MemoryData":
        section = layer.fields.get("memory_data_param", {})
        shape = [section.get(name, -1) for name in ("batch_size", "channels", "height", "width")]
        return iter((shape, shape[:1]))
    if layer.type == "DummyData":
        section = layer.fields.get("dummy_data_param", {})
        old = [section.get(name, ()) for name in ("num", "channels", "height", "width")]
        by_top = zip(layer.tops, *map(cycle, old), strict=False)
        shapes = section.get("shape") or [sizes for _, *sizes in by_top]
    else:
        shapes = layer.fields.get("input_param", {}).get("shape", ())
    count = len(shapes)
    require(count in (0, 1, len(layer.tops)), f"it has {count} shapes for {len(layer.tops)} tops")
    return cycle(shapes or [None])
