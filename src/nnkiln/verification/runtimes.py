"""Opens a model in its format's own runtime. Nothing else in nnkiln imports one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnkiln.ir.types import Array


def onnxruntime_session(
    model: Path | bytes, threads: int = 1, *, precise: bool, as_written: bool = False, **config: str
) -> Any:
    """`precise` keeps 8-bit products from saturating. `as_written` disables graph optimisation."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    if as_written:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in {"x64quantprecision": str(int(precise)), **config}.items():
        options.add_session_config_entry(f"session.{key}", value)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def litert_interpreter(path: Path, threads: int = 1, *, as_written: bool = False) -> Any:
    """`as_written` takes the reference kernels in place of XNNPACK, and keeps every tensor."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(
        model_content=path.read_bytes(),
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType["BUILTIN_REF" if as_written else "AUTO"],
        experimental_preserve_all_tensors=as_written,
    )


def feed_litert(interpreter: Any, inputs: Iterable[Array]) -> None:
    """Set the main graph's inputs in order, resizing any whose shape differs."""
    pairs = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for details, x in pairs:
        if tuple(details["shape"]) != x.shape:
            interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    for details, x in pairs:
        interpreter.set_tensor(details["index"], x)


def tflite_micro_interpreter(path: Path) -> Any:
    from tflite_micro.python.tflite_micro import runtime

    return runtime.Interpreter.from_bytes(path.read_bytes())


def opencv_net(path: Path, prototxt: Path, threads: int = 1, *, as_written: bool = False) -> Any:
    """`as_written` turns fusion and Winograd's algorithm off."""
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(path))
    net.enableFusion(not as_written)
    net.enableWinograd(not as_written)
    return net
