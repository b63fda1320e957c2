"""Operators that draw random numbers."""

from __future__ import annotations

import struct

from nnkiln.frontends.onnx.arguments import Ints, Scalar, Setting, Site
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import control, tensor
from nnkiln.ir.types import BOOL, F32, I32, I64
from nnkiln.ir.values import Value, lift
from nnkiln.nn import random
from nnkiln.support.errors import require


def _packed(seed: float | None) -> bytes | None:
    return None if seed is None else struct.pack("<d", seed)


def _blank(shape: Ints, dtype: int) -> Value:
    require(min(shape, default=0) >= 0, f"{list(shape)} is not a shape")
    return tensor.full(shape, 0, element_type(dtype))


@onnx_op("RandomUniformLike")
def random_uniform_like(
    x: Value, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    drawn = random.uniform(x.shape, element_type(dtype) if dtype else x.dtype, _packed(seed))
    return drawn * (high - low) + low


@onnx_op("RandomUniform")
def random_uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return random_uniform_like(_blank(shape, dtype), low=low, high=high, seed=seed)


@onnx_op("RandomNormalLike")
def random_normal_like(
    x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    drawn = random.normal(x.shape, element_type(dtype) if dtype else x.dtype, _packed(seed))
    return drawn * scale + mean


@onnx_op("RandomNormal")
def random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return random_normal_like(_blank(shape, dtype), mean=mean, scale=scale, seed=seed)


@onnx_op("Bernoulli")
def bernoulli(chance: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    drawn = random.bernoulli(chance.shape, chance, _packed(seed))
    return drawn.astype(element_type(dtype) if dtype else chance.dtype)


@onnx_op("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    require(element_type(dtype) in (I32, I64), f"its classes cannot be {element_type(dtype)}")
    require(sample_size > 0, f"it cannot draw {sample_size} samples")
    return random.categorical(logits, sample_size, _packed(seed)).astype(element_type(dtype))


@onnx_op("Dropout")
def dropout(
    x: Value,
    ratio: Setting | float = 0.5,
    training_mode: Scalar | bool = False,
    *,
    seed: int | None = None,
    site: Site,
) -> list[Value]:
    def training() -> list[Value]:
        chance = 1 - lift(ratio, F32)
        is_kept = random.bernoulli(x.shape, chance, _packed(seed))
        return [x * is_kept.astype(x.dtype) * (1 / chance).astype(x.dtype), is_kept]

    def inferring() -> list[Value]:
        return [x, tensor.full(x.shape, 1, BOOL if site.opset >= 10 else x.dtype)]

    def if_any_drop() -> list[Value]:
        return control.branch(tensor.truth(lift(ratio, F32)), training, inferring)

    return control.branch(tensor.truth(lift(training_mode, BOOL)), if_any_drop, inferring)
