"""The rules for each type of layer. Importing this package fills the registry."""

from nnkiln.frontends.caffe.rules import (  # noqa: F401 (each module registers its rules)
    detection,
    elementwise,
    learned,
    movement,
    normalization,
    proposals,
    recurrent,
    reductions,
    regions,
    spatial,
)
