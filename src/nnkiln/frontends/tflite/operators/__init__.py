"""The rules of the builtin operators, but for those that exist only to compute in integers."""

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
