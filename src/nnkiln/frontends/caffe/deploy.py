"""Cuts a net that may have been written for training down to what inference runs."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, filterfalse
from typing import TypeAlias

from nnkiln.frontends.caffe.reader import Layer, Net, Record
from nnkiln.frontends.caffe.wiring import Blob, Reread, WiredLayer, Wiring
from nnkiln.support.errors import located, require

_Shape: TypeAlias = Sequence[int] | None


@dataclass(frozen=True)
class Deployment:
    inputs: dict[Blob, _Shape]
    steps: list[WiredLayer]
    outputs: list[Blob]
    """The blobs that no step reads, in the order of the file."""

    @property
    def layer_steps(self) -> list[WiredLayer]:
        """The steps that run a layer."""
        return [step for step in self.steps if not isinstance(step, Reread)]


def tested_layers(net: Net) -> list[Layer]:
    """The layers that the net's rules include in the TEST phase."""
    state = net.fields.get("state", {})
    return [layer for layer in map(_after_training, net.layers) if _is_included(layer, state)]


def deployed(net: Net, layers: Sequence[Layer], learned: Container[Layer]) -> Deployment:
    """The inference net: `layers` without the losses, and with the data layers as inputs."""
    declared = dict(_net_inputs(net.fields))
    # A snapshot from training has no data layers but those of the TRAIN phase.
    for layer in filter(_is_source, (*layers, *net.layers)):
        with located(str(layer)):
            for name, shape in zip(layer.tops, _shapes(layer), strict=False):
                declared.setdefault(name, shape)
    inputs = {Blob(name): shape for name, shape in declared.items()}
    wiring = Wiring(inputs, learned)
    for layer in filterfalse(_is_source, layers):
        wiring.add(layer)
    steps, read = wiring.steps, wiring.read
    unread = [top for step in steps for top in step.tops if top not in read]
    unread = list(map(wiring.up_to_date, unread))

    computable = set(inputs)  # which leaves out whatever is computed from a loss
    for step in steps:
        if computable.issuperset(step.bottoms):
            computable.update(step.tops)
    outputs = [blob for blob in unread if blob in computable]
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.tops):
            needed.update(step.bottoms)
            kept.append(step)

    # Drop the labels that data layers feed, but keep a declared input even if nothing reads it.
    fed = {top for layer in net.layers if layer.type.endswith("Data") for top in layer.tops}
    needed.update(blob for blob in inputs if blob not in read and blob.name not in fed)
    return Deployment({b: shape for b, shape in inputs.items() if b in needed}, kept[::-1], outputs)


def _after_training(layer: Layer) -> Layer:
    """Switch a training snapshot's BatchNorm from gathering statistics to using the stored ones."""
    if layer.type != "BatchNorm" or layer.fields.get("phase") != "TRAIN":
        return layer
    section = layer.fields.get("batch_norm_param", {}) | {"use_global_stats": True}
    return replace(layer, fields=layer.fields | {"include": (), "batch_norm_param": section})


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
