"""The Fourier transform, and the operators that turn its complex result into floats.

A complex element is held as the uint64 with its bits, so that operators can move it unchanged.
"""

from __future__ import annotations

from nnkiln.frontends.tflite.rules import Site, complex_, require_type
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size, upper
from nnkiln.ir.types import F32, U32, U64
from nnkiln.ir.values import Value, apply, elementwise
from nnkiln.nn import fourier
from nnkiln.support.errors import require


@complex_("RFFT2D")
def rfft_2d(x: Value, lengths: list[Size]) -> Value:
    """Over the last two axes, which are cut or filled with zeros to `lengths`."""
    require_type(x, F32)
    fits = len(lengths) == 2 and x.rank >= 2 and all(0 < upper(n) <= 2**16 for n in lengths)
    require(fits, f"the lengths {lengths} do not fit {x.type}")
    height, width = lengths
    tensor.require_at_most(1, height * width, f"the lengths {lengths} leave nothing")
    x = tensor.pad_to(tensor.pad_to(x.mT, -1, height).mT, -1, width)
    y = fourier.transform(fourier.Complex(x, None), width, -1)
    y = y.each(lambda part: tensor.narrow(part, -1, 0, width // 2 + 1))
    if height != 1:
        y = fourier.transform(y.each(lambda part: part.mT), height, -1).each(lambda part: part.mT)
    assert y.imaginary is not None
    low, high = (apply(ops.Bitcast(U32), part).astype(U64) for part in (y.real, y.imaginary))
    return low | (high << 32)


@complex_("REAL", "IMAG", "COMPLEX_ABS")
def component(x: Value, *, site: Site) -> Value:
    require_type(x, U64)
    real, imaginary = (apply(ops.Bitcast(F32), bits.astype(U32)) for bits in (x, x >> 32))
    magnitude = elementwise("sqrt", real * real + imaginary * imaginary)
    return {"REAL": real, "IMAG": imaginary, "COMPLEX_ABS": magnitude}[site.operator.name]
