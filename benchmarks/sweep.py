"""Write the sweep: single layers and short chains at the shapes of real models, as case folders.

    python -m benchmarks.sweep build/sweep && python -m benchmarks build/sweep

The expected outputs are onnxruntime's.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from benchmarks.layers import LAYERS, Data, Layer, Weights
from nnkiln.verification import runtimes

_SAMPLES = 2
_TOLERANCE, _QUANTIZED_TOLERANCE = 5e-5, 0.05
"""As a share of the largest output. onnxruntime's own STFT is off by 4e-5."""


def model_of(layer: Layer, random: np.random.Generator) -> onnx.ModelProto:
    header = '<ir_version: 9, opset_import: ["": 19]>'
    model = onnx.parser.parse_model(f"{header} layer () => () {{ {layer.nodes} }}")
    graph = model.graph
    for name, x in layer.tensors.items():
        if isinstance(x, Data):
            dtype = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, x.shape))
        else:
            array = x.drawn(random) if isinstance(x, Weights) else np.asarray(x)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[-1].output)
    return onnx.shape_inference.infer_shapes(model)


def write_case(layer: Layer, folder: Path) -> None:
    random = np.random.default_rng(zlib.crc32(layer.name.encode()))
    model = model_of(layer, random)
    inputs = {name: x for name, x in layer.tensors.items() if isinstance(x, Data)}
    samples = [{name: x.drawn(random) for name, x in inputs.items()} for _ in range(_SAMPLES)]
    session = runtimes.onnxruntime_session(model.SerializeToString(), precise=True, as_written=True)
    if "MatMulInteger" in layer.nodes:  # Without VNNI, onnxruntime saturates there in any mode.
        session = ReferenceEvaluator(model)
    results = [session.run(None, sample) for sample in samples]
    arrays = {f"in{at}": np.stack([x[name] for x in samples]) for at, name in enumerate(inputs)}
    arrays |= {f"out{at}": np.stack(y) for at, y in enumerate(zip(*results, strict=True))}
    largest = max((float(np.abs(y).max()) for y in results[0] if y.dtype.kind == "f"), default=0)
    is_quantized = "Quantize" in layer.nodes
    spec = {
        "model": "model.onnx",
        "inputs": list(inputs),
        "outputs": [output.name for output in model.graph.output],
        "input_shapes": {name: x.shape for name, x in inputs.items()},
        "kind": "int8" if is_quantized else "float",
        "atol": largest * (_QUANTIZED_TOLERANCE if is_quantized else _TOLERANCE),
        "rtol": 0,
        "samples": _SAMPLES,
        "sequence": False,
    }
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", allow_pickle=False, **arrays)
    (folder / "case.json").write_text(json.dumps(spec), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sweep",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names, such as 'conv*'")
    arguments = parser.parse_args()
    for layer in LAYERS:
        if any(fnmatch.fnmatch(layer.name, pattern) for pattern in arguments.patterns):
            write_case(layer, arguments.folder / layer.name)


if __name__ == "__main__":
    main()
