"""The rules of operators on quantised tensors, where those are more than the plain rule."""

from nnkiln.frontends.tflite.quantized import (  # noqa: F401 (importing them registers their rules)
    binary,
    conversion,
    reductions,
    resize,
    unary,
)
