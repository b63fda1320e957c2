"""Products with an activation, a scale or a transposition folded in, and the GELUs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

from nnkiln.frontends.onnx.arguments import choice
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.elementwise import NAMED_ACTIVATIONS
from nnkiln.frontends.onnx.rules.linalg import gemm
from nnkiln.frontends.onnx.rules.windows import Sliding, biased, conv
from nnkiln.ir import tensor
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import activations
from nnkiln.support.errors import require


def _selu(x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return gamma * activations.elu(x, alpha=alpha)


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    **NAMED_ACTIVATIONS,
    "": lambda x: x,
    "Clip": lambda x, low, high: tensor.clip(x, low, high),
    "HardSwish": activations.hard_swish,
    "ParametricSoftplus": lambda x, alpha, beta: alpha * activations.softplus(beta * x),
    "Selu": _selu,
}


def _parameters(activation: str) -> list[inspect.Parameter]:
    function = choice("activation", activation, _ACTIVATIONS)
    return list(inspect.signature(function).parameters.values())[1:]


@onnx_op("FusedConv", domain=MICROSOFT, without=("ceil_mode",))
def fused_conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    z: Value | None = None,
    *,
    sliding: Sliding,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value:
    names = [parameter.name for parameter in _parameters(activation)]
    require(
        len(activation_params) == len(names),
        f"activation {activation!r} takes {len(names)} parameters, not {len(activation_params)}",
    )
    y = conv(x, w, b, sliding=sliding)
    y = y if z is None else y + conformed(z, y.shape)
    return _ACTIVATIONS[activation](y, **dict(zip(names, activation_params, strict=True)))


@onnx_op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transa: int = 0,
    transb: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    settings = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: number for name, number in settings.items() if number is not None}
    taken = _parameters(activation)
    needed = {parameter.name for parameter in taken if parameter.default is parameter.empty}
    fits = needed <= given.keys() <= {parameter.name for parameter in taken}
    require(fits, f"activation {activation!r} does not go with the parameters {list(given)}")
    y = gemm(a, b, c, alpha=alpha, beta=beta, transa=transa, transb=transb)
    return _ACTIVATIONS[activation](y, **given)


@onnx_op("FusedMatMul", domain=MICROSOFT)
@onnx_op("TransposeMatMul", domain=MICROSOFT, without=("transbatcha", "transbatchb"))
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transa: bool = False,
    transb: bool = False,
    transbatcha: bool = False,
    transbatchb: bool = False,
) -> Value:
    """With `transBatch`, an operand is stored as `[rows, *batch, columns]`."""
    if transbatcha or transbatchb:
        fits = a.rank == b.rank >= 3
        require(fits, f"transBatch needs equal ranks of 3 or more, not {a.type} and {b.type}")

    def arranged(x: Value, is_transposed: bool, has_rows_first: bool) -> Value:
        x = tensor.move_axis(x, 0, -2) if has_rows_first else x
        return x.mT if is_transposed and x.rank > 1 else x

    return arranged(a, transa, transbatcha) @ arranged(b, transb, transbatchb) * alpha


@onnx_op("Gelu", domain=MICROSOFT)
def gelu(x: Value) -> Value:
    return activations.gelu(x)


@onnx_op("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Value, bias: Value) -> Value:
    return activations.gelu(biased(x, bias))


@onnx_op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(biased(x, bias), approximate=True)


@onnx_op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * activations.sigmoid(x * alpha)
