"""What a user can say about a model, whatever its format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

EVERY_TENSOR = "*"
ROUNDINGS = ("litert", "tflite-micro")


@dataclass(frozen=True)
class Options:
    input_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """Shapes that override the file's. A string names a size that `dims` bounds."""
    dims: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The lowest and the highest value of each named size. Equal ones fix it."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Inputs that are pinned to a value."""
    state: Mapping[str, str] = field(default_factory=dict)
    """For each input that is state, the output that is fed back into it."""
    output_tensors: Sequence[str] = ()
    """Inner tensors that are to be outputs too, or `EVERY_TENSOR`."""
    prototxt: Path | None = None
    """Caffe: the network's definition."""
    signature: str | None = None
    """TFLite: which of the model's signatures to take."""
    rounding: str = "litert"
    """TFLite: whose integer kernels to match bit for bit; one of `ROUNDINGS`."""
