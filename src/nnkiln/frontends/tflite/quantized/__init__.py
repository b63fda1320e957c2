"""The rules for operators whose quantised form differs from their plain one."""

from nnkiln.frontends.tflite.quantized import (  # noqa: F401 (importing them registers their rules)
    binary,
    conversion,
    reductions,
    resize,
    unary,
)
