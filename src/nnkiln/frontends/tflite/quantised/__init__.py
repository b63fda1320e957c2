"""The rules of operators on quantised tensors, where those are more than the plain rule."""

from nnkiln.frontends.tflite.quantised import (  # noqa: F401 (importing them registers their rules)
    binary,
    conversion,
    reductions,
    resize,
    unary,
)
