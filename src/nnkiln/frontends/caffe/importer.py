"""Builds a model from a net's layers and weights."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.frontends.builder import Declared, Inner, Result, Variables, build_model
from nnkiln.frontends.caffe.deploy import Deployment, deployed, tested_layers
from nnkiln.frontends.caffe.reader import Layer, Net, Saved
from nnkiln.frontends.caffe.registry import RULES
from nnkiln.frontends.caffe.unsupported import supported_part
from nnkiln.frontends.caffe.weights import Weights, load_weights
from nnkiln.frontends.caffe.wiring import Reread
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tracing
from nnkiln.ir.model import Model
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value
from nnkiln.support import limits
from nnkiln.support.errors import located, require


def deployment_of(net: Net, saved: Sequence[Saved]) -> tuple[Deployment, dict[Layer, Weights]]:
    """What inference runs, and the weights of each layer that can have any."""
    layers = tested_layers(net)
    limits.check_nodes(len(layers))
    weights = load_weights(list(filter(_may_have_weights, layers)), saved)
    learned = {layer for layer, own in weights.items() if own.are_stored}
    return deployed(net, layers, learned), weights


def import_net(net: Net, saved: Sequence[Saved], options: ModelOptions) -> Model:
    deployment, weights = deployment_of(net, saved)
    deployment = supported_part(deployment, options.output_tensors)
    steps = deployment.layer_steps

    def compute(inputs: list[Value], variables: Variables) -> list[Result]:
        values = dict(zip(deployment.inputs, inputs, strict=True))
        for step in deployment.steps:
            with tracing.layer(step.layer.name, step.layer.type), located(str(step.layer)):
                bottoms = [values[blob] for blob in step.bottoms]
                if isinstance(step, Reread):
                    tops = _reread(step.tops[0].name, *bottoms)
                else:
                    tops = _build(step.layer, bottoms, weights.get(step.layer), variables)
            values.update(zip(step.tops, tops, strict=True))
        inner = (Inner(top.name, values[top]) for step in steps for top in step.tops)
        return [*(Result(blob.name, values[blob]) for blob in deployment.outputs), *inner]

    declared = [Declared(blob.name, F32, shape) for blob, shape in deployment.inputs.items()]
    return build_model(declared, options, compute)


def _may_have_weights(layer: Layer) -> bool:
    return layer.type not in RULES or RULES[layer.type].asks_for("weights")


def _reread(name: str, written: Value, view: Value) -> Sequence[Value]:
    require(
        written.type.size == view.type.size,
        f"it writes {written.type} in place, over the memory of '{name}', which is {view.type}",
        "give the top a name of its own",
    )
    return [written.reshape(view.shape)]


def _build(
    layer: Layer, bottoms: list[Value], weights: Weights | None, variables: Variables
) -> Sequence[Value]:
    rule = RULES[layer.type]
    offered = {"weights": weights, "tops": len(layer.tops), "variables": variables}
    context = {name: item for name, item in offered.items() if rule.asks_for(name)}
    tops = rule(bottoms, layer.fields.get(rule.section or "", {}) | context)
    if weights:
        weights.check_all_taken()
    require(len(tops) == len(layer.tops), f"it gives {len(tops)} top(s), not {len(layer.tops)}")
    return tops
