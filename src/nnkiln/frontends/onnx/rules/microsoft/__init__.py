"""The operators that onnxruntime's quantiser and optimisers write, in the domain `com.microsoft`.

Each is a decomposition into standard rules. Where onnxruntime's description of an operator and its
CPU kernel differ, the rule follows the kernel.
"""

from nnkiln.frontends.onnx.rules.microsoft import (  # noqa: F401 (each module registers its rules)
    attention,
    blocks,
    fused,
    grouped_attention,
    hybrid,
    normalization,
    qlinear,
    rotary,
)
