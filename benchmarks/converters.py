"""Converts a model for the peers that have a format of their own, with their makers' tools."""

from __future__ import annotations

import hashlib
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.cases import Case
from nnkiln.frontends import detect

_FOLDER = Path(__file__).resolve().parents[1] / "build" / "converted"
_MNN_CONVERT = "import sys, _tools; _tools.mnnconvert(sys.argv)"
"""MNN's `mnnconvert` command does this too, and then reports the use to its makers."""


def prototxt_of(case: Case) -> str:
    """Empty unless it is a Caffe model."""
    is_caffe = case.format == detect.CAFFE
    path = Path(case.options.get("prototxt") or case.path.with_suffix(".prototxt"))
    return str(path.resolve()) * is_caffe


def for_mnn(case: Case) -> Path:
    file = _folder_for(case) / "model.mnn"
    kind = {detect.ONNX: "ONNX", detect.TFLITE: "TFLITE", detect.CAFFE: "CAFFE"}[case.format]
    command = [sys.executable, "-c", _MNN_CONVERT, "-f", kind, "--modelFile"]
    command += [str(case.path.resolve())]
    command += ["--MNNModel", str(file), *(["--prototxt", prototxt_of(case)] * (kind == "CAFFE"))]
    if not file.exists():
        # It leaves a file of its own in the working folder.
        subprocess.run(command, cwd=file.parent, capture_output=True, check=True)
    return file.resolve(strict=True)


def for_ncnn(case: Case) -> Path:
    """The folder of `model.ncnn.param` and `model.ncnn.bin`."""
    folder, package = _folder_for(case), importlib.util.find_spec("pnnx")
    if package is None or package.origin is None:
        raise ImportError("pnnx")
    # The program is run directly, since importing its package takes PyTorch.
    program = Path(package.origin).with_name("pnnx")
    kinds = {"f": "f32", "i": "i64"}
    shapes = (f"{list(x.shape)}{kinds[x.dtype.kind]}" for x in case.inputs.values())
    if not (folder / "model.ncnn.bin").exists():
        shutil.copyfile(case.path, folder / "model.onnx")
        arguments = ("model.onnx", f"inputshape={','.join(shapes).replace(' ', '')}", "fp16=0")
        subprocess.run((program, *arguments), cwd=folder, capture_output=True, check=True)
    return folder


def _folder_for(case: Case) -> Path:
    shapes = repr([x.shape for x in case.inputs.values()]).encode()
    folder = _FOLDER / hashlib.sha256(case.path.read_bytes() + shapes).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder
