"""Builds a model from a net's layers and weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nnkiln import limits
from nnkiln.errors import located, require
from nnkiln.frontends.builder import Declared, Inner, Result, Variables, build_model
from nnkiln.frontends.caffe.deploy import Deployment, deployed, tested_layers
from nnkiln.frontends.caffe.reader import Blobs, Layer, Net, check_known
from nnkiln.frontends.caffe.registry import RULES
from nnkiln.frontends.caffe.weights import Weights
from nnkiln.frontends.options import Options
from nnkiln.ir import tracing
from nnkiln.ir.model import Model
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value


def deployment_of(
    net: Net, stored: Mapping[str, list[Blobs]]
) -> tuple[Deployment, dict[Layer, Blobs]]:
    """What inference runs, and each layer's weights."""
    layers = tested_layers(net)
    limits.check_nodes(len(layers))
    blobs = _matched(layers, stored)
    return deployed(net, layers, blobs), blobs


def import_net(net: Net, stored: Mapping[str, list[Blobs]], options: Options) -> Model:
    deployment, blobs = deployment_of(net, stored)
    _check_supported([step.layer for step in deployment.steps])

    def compute(inputs: list[Value], variables: Variables) -> list[Result]:
        values = dict(zip(deployment.inputs, inputs, strict=True))
        for step in deployment.steps:
            with tracing.origin(step.layer.name), located(str(step.layer)):
                bottoms = [values[blob] for blob in step.bottoms]
                tops = _build(step.layer, bottoms, Weights(blobs.get(step.layer, ())), variables)
            values.update(zip(step.tops, tops, strict=True))
        inner = (Inner(top.name, values[top]) for step in deployment.steps for top in step.tops)
        return [*(Result(blob.name, values[blob]) for blob in deployment.outputs), *inner]

    declared = [Declared(blob.name, F32, shape) for blob, shape in deployment.inputs.items()]
    return build_model(declared, options, compute)


def _matched(layers: Sequence[Layer], stored: Mapping[str, list[Blobs]]) -> dict[Layer, Blobs]:
    """The blobs of each layer that has any. Layers of one name take that name's in turn."""
    queues = {name: iter(entries) for name, entries in stored.items()}
    matched = {}
    for layer in layers:
        if layer.type not in RULES or RULES[layer.type].asks_for("weights"):
            blobs = next(queues.get(layer.name, iter(())), layer.fields.get("blobs"))
            if blobs:
                matched[layer] = blobs
    return matched


def _check_supported(layers: Sequence[Layer]) -> None:
    missing = defaultdict(list)
    for layer in layers:
        if layer.type not in RULES:
            missing[layer.type].append(layer)
    require(
        not missing,
        f"these types of layer are not supported: {', '.join(map(repr, missing))}",
        *(f"{len(found)} of '{type}', first {found[0]}" for type, found in missing.items()),
        "use a prototxt that ends before them, and compute them in your own code",
    )


def _build(
    layer: Layer, bottoms: list[Value], weights: Weights, variables: Variables
) -> Sequence[Value]:
    rule = RULES[layer.type]
    check_known(layer.unknown)
    if layer.line is None:
        # As Caffe does, we pass over another type's section; but in a binary file it is more
        # likely this type's own, under a number that a fork chose.
        sections = (name for name in layer.fields if name.endswith("_param"))
        check_known([f"what {name} means here" for name in sections if name != rule.section])
    offered = {"weights": weights, "tops": len(layer.tops), "variables": variables}
    context = {name: item for name, item in offered.items() if rule.asks_for(name)}
    tops = rule(bottoms, layer.fields.get(rule.section or "", {}) | context)
    weights.check_all_taken()
    require(len(tops) == len(layer.tops), f"it gives {len(tops)} top(s), not {len(layer.tops)}")
    return tops
