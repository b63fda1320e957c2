"""What nnc's targets write."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from nnkiln import ir_dumps, passes, targets
from nnkiln.artifacts import names
from nnkiln.artifacts.bundle import Bundle, parts_of
from nnkiln.artifacts.cpp import MAX_DIMS, Wrapper
from nnkiln.artifacts.unit import Unit
from nnkiln.cli import feedback, output_files, tensor_files
from nnkiln.errors import located
from nnkiln.frontends import detect
from nnkiln.frontends.options import EVERY_TENSOR, Options
from nnkiln.ir.types import F32
from nnkiln.pipeline import compile_program
from nnkiln.request import Request
from nnkiln.runtime.destination import Destination
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.shipping import deliver
from nnkiln.tuning import Tuning

_C_NAME = "nnc"


def interpret(request: Request, input_dir: Path, output_dir: Path, dump: bool, force: bool) -> None:
    runner = InterpretedRunner(request)
    samples = tensor_files.read_samples(
        runner.inputs, tensor_files.locate(runner.inputs, input_dir)
    )
    output_files.check(runner.outputs, output_dir, "hdf5", force)
    outputs = samples.run(runner)
    if dump:
        with ir_dumps.dumping(output_dir, force) as observe:
            passes.optimize(request.open().load(request.options), targets.GENERIC, observe)
    tensor_files.write_outputs(outputs, output_dir, "hdf5")
    if samples.are_many:
        feedback.say(samples.summary(runner, reset_state=False))


def destination(base: Path, dumps: Path | None, force: bool) -> Destination:
    """`base` is the path of the files, less their suffixes."""
    names.check_header(base.name)
    parts = parts_of(embed=False, has_self_test=False, has_cmake=False)
    return Destination(
        base.parent, base.name, parts, is_cpp=True, library=None, dump_ir=dumps, force=force
    )


def generate(request: Request, cpu: str, tuning: Tuning, to: Destination, has_inner: bool) -> None:
    source, options, target = request.open(), request.options, targets.find(cpu)
    to.check()
    own = [p.name for p in source.load(dataclasses.replace(options, output_tensors=())).outputs]
    if has_inner and not options.output_tensors:
        options = dataclasses.replace(options, output_tensors=_inner_tensors(source, options))
    with ir_dumps.dumping(to.dump_ir, to.force) as observe:
        unit = Unit(compile_program(source, options, target, tuning, observe), _C_NAME, embed=False)
    # To nnc, a Caffe model's one output is that of its last layer.
    has_main = len(own) == 1 or (own and source.format == detect.CAFFE)
    with located(source.label):
        wrapper = Wrapper(unit, own[-1] if has_main else None, namespace=None)
    deliver(Bundle(unit, to.stem, wrapper), to)


def _inner_tensors(source: detect.Source, options: Options) -> tuple[str, ...]:
    """Those that nnc has a getter for: the named ones that its `Tensor` can hold."""
    ports = source.load(dataclasses.replace(options, output_tensors=(EVERY_TENSOR,))).outputs
    return tuple(p.name for p in ports if p.type.dtype == F32 and len(p.type.shape) <= MAX_DIMS)
