"""Runs a model in its format's own runtime. That may crash, so it gets a process of its own."""

from __future__ import annotations

import importlib.util
import os
import pickle
import subprocess
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from nnkiln.frontends import detect
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.ir.types import Array
from nnkiln.support import files, progress
from nnkiln.support.errors import NnkilnError, require
from nnkiln.verification import runtimes
from nnkiln.verification.differences import Tensors

Run: TypeAlias = Callable[[Tensors], Tensors]
"""Maps all of the file's inputs to the wanted tensors, as far as the runtime exposes them."""


class NoAnswerError(NnkilnError):
    """The runtime is missing, or cannot run the model. That says nothing about nnkiln's code."""


@dataclass(frozen=True)
class OracleInput:
    model: Path | bytes
    """A file, or a serialised ONNX model."""
    companions: Sequence[Path]
    options: ModelOptions
    outline: Outline
    start: Tensors
    """The inputs that are not in the samples: pinned constants, and the initial state."""
    samples: Sequence[Mapping[str, Array]]
    wanted: Sequence[str]

    @property
    def path(self) -> Path:
        assert isinstance(self.model, Path)
        return self.model


@dataclass(frozen=True)
class Oracle:
    name: str
    module: str
    package: str
    open: Callable[[OracleInput, Sequence[str]], Run]

    def answer(self, question: OracleInput) -> list[Tensors]:
        """Run the samples in order, and return the wanted tensors for each."""
        if not importlib.util.find_spec(self.module):
            raise NoAnswerError(f"it is not installed; `pip install {self.package}` brings it")
        # Not by `multiprocessing`, which would run the user's main script again in the child.
        command = (sys.executable, "-P", "-c", f"import {__name__} as oracles; oracles.serve()")
        paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
        with progress.stage(f"running {self.name}"), files.attempting(f"run {self.name}"):
            done = subprocess.run(
                command,
                input=pickle.dumps((self, question)),
                capture_output=True,
                env={**os.environ, "PYTHONPATH": paths},
                check=False,
            )
        if done.returncode or not done.stdout:
            raise NoAnswerError("it crashes on this model")
        answers: list[Tensors] | NoAnswerError = pickle.loads(done.stdout)
        if isinstance(answers, NoAnswerError):
            raise answers
        return answers

    def answer_here(self, question: OracleInput) -> list[Tensors] | NoAnswerError:
        feedback, kept, answers = question.options.state, dict(question.start), []
        try:
            run = self.open(question, list(dict.fromkeys((*question.wanted, *feedback.values()))))
            for sample in question.samples:
                answers.append(run({**kept, **sample}))
                following = {name: answers[-1][source] for name, source in feedback.items()}
                answers[-1] |= {
                    x: answers[-1][x][..., -1:, :] for x in question.options.last_position
                }
                # A merged decoder gives an empty batch for a cache that it leaves as it is.
                kept |= {
                    name: x for name, x in following.items() if x.shape[:1] != (0,) or x.ndim < 3
                }
        except Exception as error:  # Each runtime has errors of its own.
            reason = textwrap.shorten(str(error), 240)
            return NoAnswerError(f"it cannot run this: {reason}")
        return answers


def serve() -> None:
    """The child process. What the runtime prints goes to standard error, and so is dropped."""
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)
        oracle, question = pickle.load(sys.stdin.buffer)
        pickle.dump(oracle.answer_here(question), pipe)


def oracle_for(format: detect.Format, options: ModelOptions) -> Oracle | None:
    if format == detect.TFLITE and options.rounding == "tflite-micro":
        return Oracle("tflite-micro", "tflite_micro", "tflite-micro", _tflite_micro)
    return {
        detect.ONNX: Oracle("onnxruntime", "onnxruntime", "onnxruntime", _onnxruntime),
        detect.TFLITE: Oracle("LiteRT", "ai_edge_litert", "ai-edge-litert", _litert),
        detect.CAFFE: Oracle("OpenCV", "cv2", "'opencv-python-headless<5'", _opencv),
    }.get(format)


def _onnxruntime(question: OracleInput, wanted: Sequence[str]) -> Run:
    import onnx

    given, folder = question.model, Path()
    if isinstance(given, Path):
        folder, given = given.parent, given.read_bytes()
    model = onnx.load_from_string(given)
    # The options may override shapes, so drop the file's: the runtime would enforce them.
    del model.graph.value_info[:], model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    for entry in model.graph.input:
        if entry.name in question.options.input_shapes:
            for size in entry.type.tensor_type.shape.dim:
                size.Clear()
    session = runtimes.onnxruntime_session(
        model.SerializeToString(),
        precise=True,
        as_written=True,
        model_external_initializers_file_folder_path=str(folder.absolute()),
    )
    return lambda inputs: dict(zip(wanted, session.run(wanted, inputs), strict=True))


def _litert(question: OracleInput, wanted: Sequence[str]) -> Run:
    interpreter = runtimes.litert_interpreter(question.path, as_written=True)
    outline, signature = question.outline, question.options.signature
    if signature is not None:
        runner = interpreter.get_signature_runner(signature)
        takes, gives = runner.get_input_details(), runner.get_output_details()

        def call(inputs: Tensors) -> Tensors:
            results = runner(**{key: inputs[about["name"]] for key, about in takes.items()})
            return {about["name"]: results[key] for key, about in gives.items()}

        return call

    places = {about["name"]: about["index"] for about in interpreter.get_tensor_details()}
    outputs = zip(outline.outputs, interpreter.get_output_details(), strict=True)
    places |= {listed.name: about["index"] for listed, about in outputs}
    # LiteRT does not write the entries after the last detection, where nnkiln has zeros.
    detectors = (x for x in outline.layers if "TFLite_Detection_PostProcess" in x.operator)
    unfilled = [name for layer in detectors for name in layer.writes if name in places]

    def run(inputs: Tensors) -> Tensors:
        runtimes.feed_litert(interpreter, (inputs[listed.name] for listed in outline.inputs))
        for name in unfilled:
            interpreter.tensor(places[name])().fill(0)
        interpreter.invoke()
        return {name: interpreter.get_tensor(places[name]) for name in wanted if name in places}

    return run


def _tflite_micro(question: OracleInput, _: Sequence[str]) -> Run:
    require(question.options.signature is None, "it has no signatures")
    interpreter, outline = runtimes.tflite_micro_interpreter(question.path), question.outline

    def run(inputs: Tensors) -> Tensors:
        for at, listed in enumerate(outline.inputs):
            interpreter.set_input(inputs[listed.name], at)
        interpreter.invoke()
        return {
            listed.name: interpreter.get_output(at) for at, listed in enumerate(outline.outputs)
        }

    return run


def _opencv(question: OracleInput, wanted: Sequence[str]) -> Run:
    require(question.companions, "it needs a prototxt")
    net = runtimes.opencv_net(question.path, question.companions[0], as_written=True)
    # OpenCV knows a tensor by its layer, and Caffe by its blob.
    writers, known = question.outline.writers, net.getLayerNames()
    layers = {name: writers[name] for name in wanted if writers[name].name in known}

    def run(inputs: Tensors) -> Tensors:
        for name, x in inputs.items():
            net.setInput(x, name)
        tops = net.forwardAndRetrieve([layer.name for layer in layers.values()])
        return {
            name: np.array(blobs[layer.writes.index(name)])
            for (name, layer), blobs in zip(layers.items(), tops, strict=True)
        }

    return run
