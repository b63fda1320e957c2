"""The rules for the builtin operators. Those only for quantised tensors are in `quantized`."""

from nnkiln.frontends.tflite.operators import (  # noqa: F401 (importing them registers their rules)
    boxes,
    control,
    elementwise,
    images,
    indexing,
    linear,
    lstm,
    movement,
    recurrent,
    reductions,
    spectra,
)
