"""The parameter file of a program: what it says about the model, and its weights."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator

import numpy as np

from nnkiln.backend.plan.plan import Plan
from nnkiln.backend.plan.schedule import Step
from nnkiln.formats.nnmp.description import (
    Block,
    Description,
    Endpoint,
    LayerRecord,
    StateRegion,
    StepRecord,
    Tensor,
    given_sizes,
    streaming,
)
from nnkiln.formats.nnmp.params import Layout
from nnkiln.ir.sizes import round_up
from nnkiln.support import files


def layout_of(plan: Plan) -> Layout:
    description = describe(plan)
    return Layout.of(description, _model_hash(plan, description), plan.weights_bytes)


def describe(plan: Plan) -> Description:
    model, alignment = plan.model, plan.target.isa.alignment
    inputs = tuple(map(Endpoint.of, model.inputs))
    outputs = tuple(map(Endpoint.of, model.outputs))
    states = map(StateRegion.of, model.states, (region.offset for region in plan.states))
    named = {name for step in plan.steps for name in step.layers}
    return Description(
        alignment,
        # C has no arrays of no bytes, and `aligned_alloc` takes whole multiples.
        round_up(max(plan.arena_bytes, 1), alignment),
        sum(endpoint.bytes for endpoint in inputs),
        sum(endpoint.bytes for endpoint in outputs),
        plan.target.name,
        inputs,
        outputs,
        given_sizes(model),
        tuple(states),
        tuple(map(_record, plan.steps)),
        model.identity,
        tuple(LayerRecord(*layer) for layer in model.layer_kinds.items() if layer[0] in named),
        *streaming(model),
    )


def _record(step: Step) -> StepRecord:
    return StepRecord(
        step.operation,
        step.kernel,
        step.layers,
        tuple(map(Tensor.of, step.operands)),
        (Tensor.of(step.result),),
        step.strides,
        step.pads,
        tuple(Block(block.offset, block.size) for block in step.blocks),
        min(step.macs, 2**63 - 1),
        step.live_bytes,
    )


def weights(plan: Plan, layout: Layout) -> Iterator[memoryview]:
    """The packed weights with the padding between them, a block at a time."""
    end = 0
    for block in plan.blocks:
        files.release_pages()
        data = np.ascontiguousarray(block.data())
        assert data.nbytes == block.size, f"{data.nbytes} bytes were packed for {block}"
        yield memoryview(bytes(block.offset - end))
        yield data.reshape(-1).view(np.uint8).data
        end = block.offset + block.size
    yield memoryview(bytes(layout.preamble.weights_bytes - end))


def _model_hash(plan: Plan, description: Description) -> int:
    """Of all that the code assumes. Names of layers and values of weights are no part of it."""
    unnamed = (dataclasses.replace(state, name="") for state in description.states)
    assumed = (
        dataclasses.replace(description, states=tuple(unnamed), steps=(), identity=0),
        [(block.offset, block.size) for block in plan.blocks],
        [region.initial and region.initial.offset for region in plan.states],
        plan.weights_bytes,
    )
    digest = hashlib.sha256(f"{plan.digest}{assumed!a}".encode()).digest()
    # nnc writes 0 for every model.
    return int.from_bytes(digest[:4], "little") or 1
