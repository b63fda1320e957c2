"""The rules for each type of layer. Importing this package fills the registry."""

from nnkiln.frontends.caffe.rules import (
    detection,
    elementwise,
    learned,
    movement,
    normalization,
    recurrent,
    reductions,
    spatial,
)

__all__ = [
    "detection",
    "elementwise",
    "learned",
    "movement",
    "normalization",
    "recurrent",
    "reductions",
    "spatial",
]
