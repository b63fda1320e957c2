"""Refuses a net with types of layer or fields that nnkiln does not know, or cuts it before them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from nnkiln.frontends.caffe.deploy import Deployment
from nnkiln.frontends.caffe.reader import Layer, describe_unknown
from nnkiln.frontends.caffe.registry import RULES
from nnkiln.frontends.cutting import Cut, Step

_PROTOTXT = "forks of Caffe number things as they like; give the model's prototxt with --prototxt"
_PROPOSAL = (
    "for Faster R-CNN's rpn.proposal_layer, make the type 'Proposal' in the prototxt, with "
    "proposal_param { ratio: 0.5 ratio: 1 ratio: 2 scale: 8 scale: 16 scale: 32 }"
)


def supported_part(deployment: Deployment, wanted: Sequence[str]) -> Deployment:
    """The whole if it is supported, and else the part that leads up to the `wanted` blobs."""
    layers = (step.layer for step in deployment.layer_steps)
    refused = [layer for layer in layers if layer.type not in RULES or _unknown_fields(layer)]
    if not refused:
        return deployment
    steps = (Step(step.bottoms, step.tops, step.layer not in refused) for step in deployment.steps)
    cut = Cut(deployment.inputs, steps, lambda blob: blob.name)
    outputs = cut.outputs(deployment.outputs, wanted, *_refusal(refused))
    return replace(deployment, steps=list(compress(deployment.steps, cut.keeps)), outputs=outputs)


def _unknown_fields(layer: Layer) -> list[str]:
    if layer.line is not None:
        return layer.unknown
    # Like Caffe, ignore another layer type's section in a prototxt. In a binary file, refuse it: it
    # is more likely this type's own section, under a field number that a fork chose.
    own = RULES[layer.type].section
    foreign = (name for name in layer.fields if name.endswith("_param") and name != own)
    return [*layer.unknown, *(f"what {name} means here" for name in foreign)]


def _refusal(layers: Sequence[Layer]) -> list[str]:
    """Name every unknown type, or else the unknown fields of the first layer."""
    missing = defaultdict(list)
    for layer in layers:
        if layer.type not in RULES:
            missing[layer.type].append(layer)
    if not missing:
        message, *hints = describe_unknown(_unknown_fields(layers[0]))
        return [f"{layers[0]}: {message}", *(hints if layers[0].line else [_PROTOTXT])]
    is_faster_rcnn = any("im_info" in layer.bottoms for layer in missing.get("Python", ()))
    return [
        f"these types of layer are not supported: {', '.join(map(repr, missing))}",
        *(f"{len(found)} of '{type}', first {found[0]}" for type, found in missing.items()),
        *([_PROTOTXT] if "None" in missing else []),
        *([_PROPOSAL] if is_faster_rcnn else []),
    ]
