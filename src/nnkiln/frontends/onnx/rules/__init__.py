"""The rules, by family. An operator without one is imported through its standard definition."""

from nnkiln.frontends.onnx.rules import (  # noqa: F401 (each module registers its rules)
    control,
    detection,
    elementwise,
    indexing,
    linalg,
    lists,
    microsoft,
    normalization,
    packed,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    shapes,
    signal,
    sources,
    windows,
)
