"""nnkiln as a backend in the sense of `onnx.backend.base`. Models run as compiled C.

A model is compiled when it is first run, for the shapes that it is given. Inputs that decide a
shape or an attribute are compiled in as constants; it is compiled again when they change.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend import base

from nnkiln import api
from nnkiln.frontends.onnx import graphs, support
from nnkiln.ir.types import Array, DType
from nnkiln.nn.constants import NotConstantError
from nnkiln.runtime.runner import Runner
from nnkiln.support.errors import NnkilnError, require

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Input(NamedTuple):
    """An input that a build is specialised for. `pinned` has its bytes if it is a constant."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    pinned: bytes | None


def _by_name(inputs: Any, names: Sequence[str], owner: str) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        given, count = inputs if isinstance(inputs, Sequence) else [inputs], len(names)
        require(len(given) == count, f"the {owner} has {count} inputs, but got {len(given)}")
        inputs = dict(zip(names, given, strict=True))
    for name in names:
        require(name in inputs, f"input '{name}' is missing")
    return {name: np.asarray(x) for name, x in inputs.items()}


class _Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, engine: Callable[..., Runner]) -> None:
        support.check(model)
        weights = graphs.initializers(model.graph)
        self._names = [entry.name for entry in model.graph.input if entry.name not in weights]
        self._model, self._engine = model, engine
        self._pinned = set[str]()
        self._runner = lru_cache(maxsize=8)(self._build)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or the only input."""
        arrays = _by_name(inputs, self._names, "model")
        self._pinned |= arrays.keys() - self._names  # inputs that override initialisers
        while True:
            assumed = tuple(
                _Input(name, x.dtype, x.shape, x.tobytes() if name in self._pinned else None)
                for name, x in arrays.items()
            )
            try:
                runner = self._runner(assumed)
                break
            except NotConstantError as error:
                if self._pinned.issuperset(error.inputs):
                    raise
                self._pinned.update(error.inputs)
        outputs = runner.run({name: x for name, x in arrays.items() if name not in self._pinned})
        return base.namedtupledict("Outputs", list(outputs))(*outputs.values())

    def _build(self, inputs: tuple[_Input, ...]) -> Runner:
        constants = {
            x.name: np.frombuffer(x.pinned, x.dtype).reshape(x.shape)
            for x in inputs
            if x.pinned is not None
        }
        shapes = {x.name: x.shape for x in inputs}
        return self._engine(self._model, input_shapes=shapes, constants=constants)


class _Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except NnkilnError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        require(cls.supports_device(device), f"nnkiln runs on the CPU, not on {device!r}")
        return _Prepared(model, api.compile)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[DType, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the latest opset or in `opset_version`."""
        inputs = _by_name(inputs, [name for name in node.input if name], "node")
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), inputs, device)


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
