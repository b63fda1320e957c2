"""Implements nnc's targets: the interpreter, and C++."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from nnkiln import targets
from nnkiln.backend.package import names
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.cpp import MAX_DIMS, Wrapper
from nnkiln.backend.package.unit import Unit
from nnkiln.cli import feedback, output_files, tensor_files
from nnkiln.driver import dumps, engines
from nnkiln.driver.destination import Destination
from nnkiln.driver.generate import deliver
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program, optimized
from nnkiln.frontends import detect
from nnkiln.frontends.options import EVERY_TENSOR, ModelOptions
from nnkiln.ir.types import F32
from nnkiln.support.errors import located

_C_NAME = "nnc"


def interpret(options: Options, input_dir: Path, output_dir: Path, dump: bool) -> None:
    runner = engines.interpreted(options)
    samples = tensor_files.read_samples(
        runner.inputs, tensor_files.locate(runner.inputs, input_dir)
    )
    output_files.check(runner.outputs, output_dir, "hdf5", options.force)
    outputs = samples.run(runner)
    if dump:
        with dumps.dumping(output_dir, options.force) as observe:
            optimized(options.load(), targets.GENERIC, observe)
    tensor_files.write_outputs(outputs, output_dir, "hdf5")
    if samples.are_many:
        feedback.say(samples.summary(runner, reset_state=False))


def generate(options: Options, folder: Path, has_inner: bool) -> None:
    """`options.name` starts the file names only: the C names are always the same."""
    names.check_header(options.name)
    source, to = options.open(), Destination(folder, options)
    targets.find(options.target)
    to.check()
    own = [port.name for port in options.load(source).outputs]
    if options.output_tensors:
        declared = {listed.name for listed in source.outline(options).outputs}
        own = [name for name in own if name in declared]
    elif has_inner:
        options = dataclasses.replace(options, output_tensors=_inner_tensors(source, options))
    with dumps.dumping(options.dump_ir, options.force) as observe:
        unit = Unit(compile_program(source, options, observe), _C_NAME, embed=False)
    # As in nnc, `getOutput` of a Caffe model with several outputs returns the last one.
    has_main = len(own) == 1 or (own and source.format == detect.CAFFE)
    with located(source.label):
        wrapper = Wrapper(unit, own[-1] if has_main else None, namespace=None)
    deliver(Bundle(unit, options.name, wrapper), to)


def _inner_tensors(source: detect.Source, options: ModelOptions) -> tuple[str, ...]:
    """The tensors that nnc has getters for: every named one that fits its `Tensor` class."""
    ports = source.load(dataclasses.replace(options, output_tensors=(EVERY_TENSOR,))).outputs
    return tuple(p.name for p in ports if p.type.dtype == F32 and len(p.type.shape) <= MAX_DIMS)
