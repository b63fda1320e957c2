"""The parameter file of a program: what it says about the model, and its weights."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterator

import numpy as np

from nnkiln.backend.plan.plan import Program, Step
from nnkiln.formats.nnmp.description import (
    Block,
    Description,
    Endpoint,
    StateRegion,
    StepRecord,
    Tensor,
    given_sizes,
)
from nnkiln.formats.nnmp.params import Layout
from nnkiln.ir.sizes import round_up


def layout_of(program: Program) -> Layout:
    description = describe(program)
    return Layout.of(description, _model_hash(program, description), program.weights_bytes)


def describe(program: Program) -> Description:
    model, alignment = program.model, program.target.isa.alignment
    inputs = tuple(map(Endpoint.of, model.inputs))
    outputs = tuple(map(Endpoint.of, model.outputs))
    states = (
        StateRegion(state.name, state.initial.dtype.name, state.initial.shape, at.offset, at.size)
        for state, at in zip(model.states, program.states, strict=True)
    )
    return Description(
        alignment,
        # C has no arrays of no bytes, and `aligned_alloc` takes whole multiples.
        round_up(max(program.arena_bytes, 1), alignment),
        sum(endpoint.bytes for endpoint in inputs),
        sum(endpoint.bytes for endpoint in outputs),
        program.target.name,
        inputs,
        outputs,
        given_sizes(model),
        tuple(states),
        tuple(map(_record, program.steps)),
        model.identity,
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


def weights(program: Program, layout: Layout) -> Iterator[memoryview]:
    """The packed weights with the padding between them, a block at a time."""
    end = 0
    for block in program.blocks:
        data = np.ascontiguousarray(block.data())
        assert data.nbytes == block.size, f"{data.nbytes} bytes were packed for {block}"
        yield memoryview(bytes(block.offset - end))
        yield data.reshape(-1).view(np.uint8).data
        end = block.offset + block.size
    yield memoryview(bytes(layout.preamble.weights_bytes - end))


def _model_hash(program: Program, description: Description) -> int:
    """Of all that the code assumes. Names of layers and values of weights are no part of it."""
    code = re.sub(r"/\*.*?\*/", " ", program.code, flags=re.DOTALL).split()
    unnamed = (dataclasses.replace(state, name="") for state in description.states)
    assumed = (
        dataclasses.replace(description, states=tuple(unnamed), steps=(), identity=0),
        [(block.offset, block.size) for block in program.blocks],
        [region.initial and region.initial.offset for region in program.states],
        program.weights_bytes,
    )
    digest = hashlib.sha256(f"{' '.join(code)}{assumed!a}".encode()).digest()
    # nnc writes 0 for every model.
    return int.from_bytes(digest[:4], "little") or 1
