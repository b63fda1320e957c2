"""Gives each layer the weights that it has in Caffe once the caffemodel is loaded."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.frontends.caffe import fillers
from nnkiln.frontends.caffe.fillers import Filler
from nnkiln.frontends.caffe.reader import Blobs, Layer, Saved
from nnkiln.ir import tracing
from nnkiln.ir.sizes import Size, fixed_all
from nnkiln.ir.types import F32, Array, TensorType
from nnkiln.ir.values import Value, constant
from nnkiln.support import limits
from nnkiln.support.errors import NnkilnError, require

_RAW_TYPES = ("<f8", "<f4", "<f2")
_MISMATCH = "check that the prototxt and the caffemodel belong together, and the inputs' shapes"
_MISSING = "the caffemodel has no weights for a layer of this name"


@dataclass(eq=False)
class _Parameter:
    """One blob of weights. Layers that give it the same name in `param` share it."""

    owner: Layer
    """The first layer that uses it. Only that layer's filler applies."""
    blob: Any = None
    """The message that was loaded last, if any was."""
    is_permissive: bool = False
    """Caffe's PERMISSIVE share mode: layers may use it in different shapes of the same size."""
    value: Value | None = None


class Weights:
    """Hands out one layer's blobs, in the order in which Caffe stores them."""

    def __init__(self, layer: Layer, shared: dict[str, _Parameter]) -> None:
        """`shared` has the named parameters of the layers before, and gains this layer's."""
        self._layer, self._loaded, self._taken = layer, 0, 0
        self._parameters: dict[int, _Parameter] = defaultdict(lambda: _Parameter(layer))
        for at, spec in enumerate(layer.fields.get("param", ())):
            if name := spec.get("name"):
                parameter = self._parameters[at] = shared.setdefault(name, _Parameter(layer))
                parameter.is_permissive |= spec.get("share_mode") == "PERMISSIVE"
        self.load(layer.fields.get("blobs", ()), replaces_shared=False)

    @property
    def are_stored(self) -> bool:
        return any(parameter.blob is not None for parameter in self._parameters.values())

    def load(self, blobs: Blobs, replaces_shared: bool = True) -> None:
        """Load this layer's blobs. Those of the caffemodel also go to layers that share them."""
        self._loaded = len(blobs)
        for at, blob in enumerate(blobs):
            if replaces_shared or self._parameters[at].owner is self._layer:
                self._parameters[at].blob = blob

    def take(self, *shape: Size, filler: Filler | None) -> Value:
        """The next blob, or the filler's weights if none is stored.

        With `filler=None` the blob must be stored. That is for weights that Caffe would leave at
        zero, making the layer ignore its input, which only happens when the two files do not match.
        """
        at, count = self._taken, self._loaded
        require(
            not 0 < count <= at, f"it needs more than its {count} blob(s) of weights", _MISMATCH
        )
        require(
            all(isinstance(size, int) for size in shape),
            f"its weights would have the shape {list(shape)}, which varies",
            "fix that size with --dim or --input-shape",
        )
        parameter, sizes = self._parameters[at], fixed_all(shape)
        self._taken += 1
        if parameter.value is None:
            is_stored = parameter.blob is not None
            data = _stored(parameter.blob) if is_stored else self._filled(parameter, filler, sizes)
            parameter.value = constant(data)
        found = list(fixed_all(parameter.value.shape))
        # Old files pad shapes to rank 4, so axes of size 1 may differ.
        fits = _squeezed(found) == _squeezed(sizes)
        fits |= parameter.is_permissive and math.prod(found) == math.prod(sizes)
        require(
            fits, f"blob {at} of its weights has the shape {found}, not {list(sizes)}", _MISMATCH
        )
        return parameter.value.reshape(sizes)

    def check_all_taken(self) -> None:
        taken, count = self._taken, self._loaded
        require(taken >= count, f"it uses {taken} of its {count} blobs", _MISMATCH)

    def _filled(
        self, parameter: _Parameter, filler: Filler | None, shape: tuple[int, ...]
    ) -> Array:
        owner = parameter.owner
        require(owner is self._layer, f"{_MISSING}, nor for {owner}, whose it shares", _MISMATCH)
        if filler is None:
            raise NnkilnError(_MISSING, _MISMATCH, "only a filler in the prototxt can stand in")
        kind = filler.get("type", "constant")
        require(
            kind in fillers.DETERMINISTIC,
            f"{_MISSING}, and its filler '{kind}' is random or unknown",
            _MISMATCH,
            "only the fillers 'constant' and 'bilinear' can stand in",
        )
        limits.count_folded(TensorType(F32, shape).max_bytes)
        tracing.warn("it is not in the caffemodel, so it has the weights of its filler")
        return fillers.DETERMINISTIC[kind](filler, shape)


def load_weights(layers: Sequence[Layer], saved: Sequence[Saved]) -> dict[Layer, Weights]:
    """Match saved weights to layers by name. Layers that share a name are matched in order."""
    shared: dict[str, _Parameter] = {}
    weights = {layer: Weights(layer, shared) for layer in layers}
    waiting: dict[str, deque[Layer]] = defaultdict(deque)
    for layer in layers:
        waiting[layer.name].append(layer)
    for name, blobs in saved:
        if waiting[name]:
            weights[waiting[name].popleft()].load(blobs)
    return weights


def _stored(blob: Any) -> Array:
    old = [blob.num, blob.channels, blob.height, blob.width]
    data, shape = _numbers(blob), old if any(old) else list(blob.shape.dim)
    fits = (
        min(shape, default=1) > 0
        and len(shape) <= limits.MAX_RANK
        and data.size == math.prod(shape)
    )
    require(fits, f"a blob of its weights has the shape {shape}, but holds {data.size} numbers")
    return data.reshape(shape)


def _numbers(blob: Any) -> Array:
    with np.errstate(all="ignore"):
        if blob.HasField("raw_data"):
            dtype = np.dtype(_RAW_TYPES[blob.raw_data_type])
            raw = blob.raw_data
            return np.frombuffer(raw, dtype, len(raw) // dtype.itemsize).astype(F32)
        return np.array(blob.double_data or blob.data, F32)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
