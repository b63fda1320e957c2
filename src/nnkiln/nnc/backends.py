"""What nnc's targets write."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from nnkiln import passes, targets
from nnkiln.artifacts.bundle import Bundle
from nnkiln.artifacts.cpp import MAX_DIMS, Wrapper
from nnkiln.artifacts.unit import Unit
from nnkiln.cli import tensor_files
from nnkiln.errors import located
from nnkiln.frontends import detect
from nnkiln.frontends.options import EVERY_TENSOR, Options
from nnkiln.ir.types import F32
from nnkiln.pipeline import compile_program, dumper
from nnkiln.request import Request
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.shipping import deliver
from nnkiln.tuning import Tuning

_C_NAME = "nnc"


def interpret(request: Request, input_dir: Path, output_dir: Path, dumps: Path | None) -> None:
    runner = InterpretedRunner(request)
    paths = tensor_files.locate(runner.inputs, input_dir)
    outputs = tensor_files.read_samples(runner.inputs, paths).run(runner)
    if dumps:
        passes.optimize(request.open().load(request.options), targets.GENERIC, dumper(dumps))
    tensor_files.write_outputs(outputs, output_dir, "hdf5")


def generate(
    request: Request, cpu: str, tuning: Tuning, base: Path, has_inner: bool, dumps: Path | None
) -> None:
    """`base` is the path of the files, less their suffixes."""
    source, options, target = request.open(), request.options, targets.find(cpu)
    own = [p.name for p in source.load(dataclasses.replace(options, output_tensors=())).outputs]
    if has_inner and not options.output_tensors:
        options = dataclasses.replace(options, output_tensors=_inner_tensors(source, options))
    unit = Unit(compile_program(source, options, target, tuning, dumps), _C_NAME, embed=False)
    # To nnc, a Caffe model's one output is that of its last layer.
    has_main = len(own) == 1 or (own and source.format == detect.CAFFE)
    with located(source.label):
        wrapper = Wrapper(unit, own[-1] if has_main else None, namespace=None)
    deliver(Bundle(unit, base.name, wrapper), base.parent)


def _inner_tensors(source: detect.Source, options: Options) -> tuple[str, ...]:
    """Those that nnc has a getter for: the named ones that its `Tensor` can hold."""
    ports = source.load(dataclasses.replace(options, output_tensors=(EVERY_TENSOR,))).outputs
    return tuple(p.name for p in ports if p.type.dtype == F32 and len(p.type.shape) <= MAX_DIMS)
