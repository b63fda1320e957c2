"""The rules for the operators. Those only for quantised tensors are in `quantized`."""

from nnkiln.frontends.tflite.operators import (  # noqa: F401 (importing them registers their rules)
    boxes,
    control,
    detection,
    elementwise,
    images,
    indexing,
    linear,
    lstm,
    movement,
    random,
    recurrent,
    reductions,
    spectra,
    unpooling,
)
