"""The established runtimes, with inputs in place and outputs left there."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from benchmarks.cases import Case
from nnkiln import targets
from nnkiln.frontends import detect
from nnkiln.ir.types import Array
from nnkiln.verify import runtimes

Call: TypeAlias = Callable[[], object]
Loaded: TypeAlias = tuple[list[Array], list[Call]]
"""The outputs of the first run, and the ways to run again, of which the fastest is timed."""


@dataclass(frozen=True)
class Peer:
    name: str
    load: Callable[[Case, int], Loaded]
    """Takes the number of threads."""
    saturates: bool = False
    """Whether its int8 sums overflow on this CPU, so that it is shown but does not count."""


def peers_for(case: Case) -> Iterator[Peer]:
    if case.format == detect.TFLITE:
        yield from (Peer("LiteRT", _litert), Peer("OpenVINO", _openvino))
    elif case.format == detect.CAFFE:
        yield Peer("OpenCV", _opencv)
    else:
        saturates = case.is_quantized and _saturates_here()
        yield Peer("onnxruntime", _onnxruntime, saturates)
        yield Peer("OpenVINO", _openvino, saturates)
        if saturates:
            yield Peer("onnxruntime x64quantprecision", partial(_onnxruntime, precise=True))


def _saturates_here() -> bool:
    """Without VNNI, the default x86 kernels add pairs of products in 16 bits."""
    return targets.find("avx2").runs_here() and not targets.find("avx512-vnni").runs_here()


def _onnxruntime(case: Case, threads: int, precise: bool = False) -> Loaded:
    session = runtimes.onnxruntime_session(case.path, threads, precise=precise)
    import onnxruntime  # only now, when it has been told not to report its use

    names, binding = list(case.outputs), session.io_binding()
    outputs = session.run(names, case.inputs)
    for name, x in case.inputs.items():
        binding.bind_cpu_input(name, x)
    for name, y in zip(names, outputs, strict=True):
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(y))
    calls: list[Call] = [
        partial(session.run, names, case.inputs),
        partial(session.run_with_iobinding, binding),
    ]
    return outputs, calls


def _openvino(case: Case, threads: int) -> Loaded:
    # Importing OpenVINO reports the use to its makers, unless this package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(case.path)
    if case.format == detect.ONNX:
        model.reshape({name: list(x.shape) for name, x in case.inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    by_name = case.format == detect.ONNX
    results = request.infer(case.inputs if by_name else list(case.inputs.values()))
    outputs = [results[key] for key in (case.outputs if by_name else range(len(results)))]
    # The base class's `infer` skips the conversions that are written in Python.
    bare = super(openvino.InferRequest, request).infer
    return outputs, [partial(request.infer, share_outputs=True), partial(bare, {}, True, False)]


def _litert(case: Case, threads: int) -> Loaded:
    interpreter = runtimes.litert_interpreter(case.path, threads)
    runtimes.feed_litert(interpreter, case.inputs.values())
    interpreter.invoke()
    outputs = [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
    return outputs, [interpreter.invoke]


def _opencv(case: Case, threads: int) -> Loaded:
    prototxt = case.options.get("prototxt") or case.path.with_suffix(".prototxt")
    net = runtimes.opencv_net(case.path, Path(prototxt), threads)
    for name, x in case.inputs.items():
        net.setInput(x, name)
    # OpenCV names an output after its layer, and Caffe after its blob.
    forward = partial(net.forward, net.getUnconnectedOutLayersNames())
    return [np.array(y) for y in forward()], [forward]
