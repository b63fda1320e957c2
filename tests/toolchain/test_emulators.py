"""The runner for other processors behaves as the other runners do."""

import dataclasses

import numpy as np
import pytest
from backend import harness
from runtime import models
from targets import emulated

import nnkiln
from nnkiln import targets
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program
from nnkiln.ir.types import F32
from nnkiln.runtime.emulated import EmulatedRunner
from nnkiln.toolchain.emulators import emulator_for


def test_state_is_carried_and_reset():
    model = models.accumulator()
    state = {model.graph.input[-1].name: model.graph.output[-1].name}
    request, reference = (
        Options.of(model, {"state": state, "target": "wasm"}),
        nnkiln.interpret(model, state=state),
    )
    program = compile_program(request.open(), request)
    runner = emulated.runner_for(program)
    inputs = {info.name: np.ones(info.max_shape, info.dtype) for info in runner.inputs}
    expected = [reference.run(inputs) for _ in range(2)]
    found = [runner.run(inputs) for _ in range(2)]
    runner.reset()
    assert harness.differences([*found, runner.run(inputs)], [*expected, expected[0]]) == {}
    assert harness.differences(expected[:1], expected[1:]) != {}


def test_dot_products_on_an_older_arm_give_a_status():
    program = harness.compiled(harness.model_of(lambda x: [x + x], (F32, (4,))), "neon-dot")
    runner = emulated.runner_for(program, emulated.strict_emulator(targets.find("neon")))
    with pytest.raises(nnkiln.NnkilnError, match="the processor lacks instructions"):
        runner.run({"x0": np.ones(4, F32)})


def test_a_missing_emulator_is_named():
    program = harness.compiled(harness.model_of(lambda x: [x + x], (F32, (4,))), "neon")
    emulator = dataclasses.replace(emulator_for(program.target), command=("qemu-absent",))
    with pytest.raises(nnkiln.NnkilnError, match=r"install qemu-absent.* qemu-user"):
        EmulatedRunner(program, emulator)


@pytest.mark.parametrize("target", ["wasm", "cortex-m4"])
def test_code_for_another_processor_is_not_loaded_here(target):
    with pytest.raises(nnkiln.NnkilnError, match="cannot run code for the target"):
        nnkiln.compile(models.dense(), target=target)
