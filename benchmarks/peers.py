"""The established runtimes, each called in its cheapest way that takes new inputs every time."""

from __future__ import annotations

import ctypes
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from benchmarks import converters
from benchmarks.cases import Case
from nnkiln import targets
from nnkiln.frontends import detect
from nnkiln.ir.types import Array
from nnkiln.toolchain.compilers import build_library
from nnkiln.verification import runtimes

T = TypeVar("T")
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
    may_crash: bool = False
    """Whether a model that it cannot run may end the process."""


def in_turn(run: Callable[[T], object], samples: Iterable[T]) -> Call:
    """A call that gives `run` the next sample each time, with no Python code in between."""
    return map(run, itertools.cycle(samples)).__next__


def peers_for(case: Case, is_held: bool = False) -> Iterator[Peer]:
    if case.format == detect.TFLITE:
        yield from (Peer("LiteRT", _litert), Peer("OpenVINO", _openvino))
    elif case.format == detect.ONNX:
        saturates = case.is_quantized and (is_held or saturates_here())
        yield Peer("onnxruntime", _onnxruntime, saturates)
        yield Peer("OpenVINO", _openvino, saturates)
        if saturates:
            yield Peer("onnxruntime x64quantprecision", partial(_onnxruntime, precise=True))
        yield Peer("ncnn", _ncnn, may_crash=True)
    yield from (Peer("OpenCV", _opencv, may_crash=True), Peer("MNN", _mnn, may_crash=True))


def hold_to_avx2() -> bool:
    """For the peers that this process has not loaded yet. Whether it could be done."""
    with tempfile.TemporaryDirectory() as name:
        source = Path(shutil.copy(Path(__file__).with_name("hide_avx512.c"), name))
        build_library([source], source.with_suffix(".so"))
        return not ctypes.CDLL(str(source.with_suffix(".so"))).hide_avx512()


def saturates_here() -> bool:
    """Without VNNI, the default x86 kernels add pairs of products in 16 bits."""
    return targets.find("avx2").runs_here() and not targets.find("avx512-vnni").runs_here()


def _onnxruntime(case: Case, threads: int, precise: bool = False) -> Loaded:
    session = runtimes.onnxruntime_session(case.path, threads, precise=precise)
    import onnxruntime  # only now, when it has been told not to report its use

    names = list(case.outputs)
    outputs = session.run(names, case.inputs)
    bindings, kept = [session.io_binding() for _ in case.samples], list(map(np.copy, outputs))
    for binding, sample in zip(bindings, case.samples, strict=True):
        for name, x in sample.items():
            binding.bind_cpu_input(name, x)
        for name, y in zip(names, outputs, strict=True):
            binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(y))
    # The bindings point into `outputs`, which have to outlive them.
    bound = in_turn(lambda x, _=outputs: session.run_with_iobinding(x), bindings)  # type: ignore[misc]
    return kept, [in_turn(partial(session.run, names), case.samples), bound]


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
    ports = [compiled.input(key) for key in (case.inputs if by_name else range(len(case.inputs)))]
    shared = partial(openvino.Tensor, shared_memory=True)
    feeds = [dict(zip(ports, map(shared, x.values()), strict=True)) for x in case.samples]
    # The base class's `infer` skips the conversions that are written in Python.
    bare = super(openvino.InferRequest, request).infer
    return outputs, [in_turn(lambda feed: bare(feed, True, False), feeds)]


def _litert(case: Case, threads: int) -> Loaded:
    interpreter = runtimes.litert_interpreter(case.path, threads)
    runtimes.feed_litert(interpreter, case.inputs.values())
    interpreter.invoke()
    outputs = [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
    indices = [each["index"] for each in interpreter.get_input_details()]

    def run(feed: list[tuple[int, Array]]) -> None:
        for index, x in feed:
            interpreter.set_tensor(index, x)
        interpreter.invoke()

    feeds = [list(zip(indices, sample.values(), strict=True)) for sample in case.samples]
    return outputs, [in_turn(run, feeds)]


def _opencv(case: Case, threads: int) -> Loaded:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNet(str(case.path), converters.prototxt_of(case))
    # OpenCV names an output after its layer, and Caffe after its blob.
    names = list(case.outputs) if case.format == detect.ONNX else net.getUnconnectedOutLayersNames()

    def run(sample: dict[str, Array]) -> Any:
        for name, x in sample.items():
            net.setInput(x, name)
        return net.forward(names)

    def planar(x: Array) -> Array:
        is_interleaved = case.format == detect.TFLITE and x.ndim == 4
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if is_interleaved else x

    samples = [{name: planar(x) for name, x in sample.items()} for sample in case.samples]
    return [np.array(y) for y in run(samples[0])], [in_turn(run, samples)]


def _mnn(case: Case, threads: int) -> Loaded:
    # The package `MNN.tools` reports its use to its makers, so only the engine is imported.
    import _mnncengine as mnn

    interpreter = mnn.Interpreter(str(converters.for_mnn(case)))
    session = interpreter.createSession({"numThread": threads, "precision": "high"})
    inputs = [interpreter.getSessionInput(session, name) for name in case.inputs]
    for tensor, x in zip(inputs, case.inputs.values(), strict=True):
        interpreter.resizeTensor(tensor, x.shape)
    interpreter.resizeSession(session)
    order = (
        mnn.Tensor_DimensionType_Tensorflow
        if case.format == detect.TFLITE
        else mnn.Tensor_DimensionType_Caffe
    )

    def on_host(x: Array) -> Any:
        kind, dtype = _MNN_TYPES[x.dtype.name]
        return mnn.Tensor(x.shape, getattr(mnn, f"Halide_Type_{kind}"), x.astype(dtype), order)

    outputs = [interpreter.getSessionOutput(session, name) for name in case.outputs]
    blanks = zip(outputs, case.outputs.values(), strict=True)
    results = [(y, on_host(np.zeros(y.getShape(), like.dtype))) for y, like in blanks]

    def run(feed: list[tuple[Any, Any]]) -> None:
        for tensor, x in feed:
            tensor.copyFrom(x)
        interpreter.runSession(session)
        for tensor, y in results:
            tensor.copyToHostTensor(y)

    feeds = [list(zip(inputs, map(on_host, x.values()), strict=True)) for x in case.samples]
    if interpreter.runSession(session):
        raise RuntimeError("MNN lacks one of its layers")
    run(feeds[0])
    pairs = zip(results, case.outputs.values(), strict=True)
    return [y.getNumpyData().astype(like.dtype) for (_, y), like in pairs], [in_turn(run, feeds)]


_MNN_TYPES = {
    "float32": ("Float", np.float32),
    "int32": ("Int", np.int32),
    "int64": ("Int", np.int32),
    "uint8": ("Uint8", np.uint8),
}
"""MNN's Python interface has no name for int8, so it cannot run a model with such inputs."""


def _ncnn(case: Case, threads: int) -> Loaded:
    import ncnn

    net, folder = ncnn.Net(), converters.for_ncnn(case)
    net.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    files = (str(folder / f"model.ncnn.{kind}") for kind in ("param", "bin"))
    if net.load_param(next(files)) or net.load_model(next(files)):
        raise RuntimeError("ncnn lacks one of its layers")
    names = [f"out{at}" for at in range(len(case.outputs))]

    def run(feed: list[tuple[str, Any]]) -> list[Any]:
        extractor = net.create_extractor()
        for name, x in feed:
            extractor.input(name, x)
        return [extractor.extract(name)[1] for name in names]

    def matrix(x: Array) -> Any:
        """ncnn has no batch axis, and no int64."""
        x = x.astype(np.int32) if x.dtype == np.int64 else x
        return ncnn.Mat(x[0] if x.ndim > 1 and len(x) == 1 else x).clone()

    feeds = [[(f"in{at}", matrix(x)) for at, x in enumerate(s.values())] for s in case.samples]
    return [np.array(y) for y in run(feeds[0])], [in_turn(run, feeds)]
