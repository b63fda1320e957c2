"""Fourier transforms and the mel filter bank."""

from __future__ import annotations

from nnkiln.frontends.onnx.arguments import Int, Length, Scalar, Site, ranked, widened
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import sizes, tensor
from nnkiln.ir.types import F64
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn.fourier import Complex, transform
from nnkiln.support.errors import require

_MAX_LENGTH = 2**24
_RESIDUE = 2.0**-36


@onnx_op("DFT")
def dft(
    x: Value,
    dft_length: Length | None = None,
    axis: Int | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
    site: Site,
) -> Value:
    axis = x.axis((-2 if site.opset >= 20 else 1) if axis is None else axis)
    fits = axis < x.rank - 1 and x.shape[-1] in (1, 2) and x.type.is_float
    require(fits, f"axis {axis} of {x.type} is not a real or a complex signal")
    parts = tensor.move_axis(widened(x), axis, -2)
    imaginary = tensor.select(parts, -1, 1) if x.shape[-1] == 2 else None
    signal, to_real = Complex(tensor.select(parts, -1, 0), imaginary), inverse and onesided
    if dft_length is None:
        dft_length = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    message = f"its length is {dft_length}, not in 1..{_MAX_LENGTH}"
    require(sizes.upper(dft_length) <= _MAX_LENGTH, message)
    tensor.require_at_most(1, dft_length, message)
    length = sizes.maximum(dft_length, 0)
    half = length // 2 + 1
    if to_real:
        # The missing half mirrors the given one, so it doubles the real part of each term.
        bins = 2 * tensor.iota(half)
        doubled = 1 + ((bins > 0) & (bins < length)).astype(parts.dtype)
        signal = signal.each(lambda part: tensor.pad_to(part, -1, half) * doubled)
    signal = signal.each(lambda part: tensor.pad_to(part, -1, length))
    real, imaginary = transform(signal, length, 1 if inverse else -1)
    y = tensor.stack([real] if to_real or imaginary is None else [real, imaginary], -1)
    y = y / length if inverse else tensor.narrow(y, -2, 0, half if onesided else length)
    return tensor.move_axis(y, -2, axis).astype(x.dtype)


@onnx_op("STFT")
def stft(
    signal: Value,
    frame_step: Length,
    window: Value | None = None,
    frame_length: Length | None = None,
    *,
    onesided: bool = True,
    site: Site,
) -> Value:
    # PyTorch leaves out the last axis of a real signal.
    signal = tensor.unsqueeze(signal, 2) if ranked(signal, "the signal", 2, 3).rank == 2 else signal
    if frame_length is None:
        frame_length = signal.shape[1] if window is None else window.type.size
    for size in (frame_step, frame_length):
        tensor.require_at_most(1, size, "its frames need a step and a length above 0")
    message = f"its frames of {frame_length} are longer than the signal {signal.type}"
    tensor.require_at_most(frame_length, signal.shape[1], message)
    count = sizes.maximum(signal.shape[1] - frame_length, 0) // frame_step + 1
    starts = tensor.iota(count) * frame_step
    frames = tensor.take(signal, tensor.unsqueeze(starts, 1) + tensor.iota(frame_length), 1)
    if window is not None:
        frames *= window.reshape((frame_length, 1))
    return _without_empty_bins(dft(frames, frame_length, 2, onesided=onesided, site=site), frames)


def _without_empty_bins(spectra: Value, frames: Value) -> Value:
    """Give a bin that cancels to exactly 0 + 0i a real part far below the rounding error.

    Most bins of a constant frame cancel. Exporters write a phase as `atan(imaginary / real)`, which
    works there only because onnxruntime leaves rounding noise in them. Our sums can be exact, and
    the NaN of a single 0 / 0 would ruin a vocoder's whole output. A frame of zeros stays zero.
    """
    peaks = tensor.reduce("max", elementwise("abs", frames), [2, 3], keep=True)
    real, imaginary = tensor.split(spectra, 3, 2)
    is_empty = tensor.equal(real, 0) & tensor.equal(imaginary, 0)
    return tensor.concat([tensor.where(is_empty, peaks * _RESIDUE, real), imaginary], 3)


@onnx_op("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Int,
    dft_length: Int,
    sample_rate: Scalar,
    lower_edge_hertz: Scalar,
    upper_edge_hertz: Scalar,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles whose corners are evenly spaced in mels, and rounded down to bins."""
    low, high = (
        elementwise("log", 1 + edge.astype(F64) / 700)
        for edge in (lower_edge_hertz, upper_edge_hertz)
    )
    mels = low + tensor.iota(num_mel_bins + 2).astype(F64) * ((high - low) / (num_mel_bins + 2))
    hertz = 700 * (elementwise("exp", mels) - 1)
    corners = elementwise("floor", hertz * (dft_length + 1) / sample_rate.astype(F64))
    left, peak, right = (tensor.narrow(corners, 0, at, num_mel_bins) for at in range(3))
    bins = tensor.unsqueeze(tensor.iota(dft_length // 2 + 1), 1).astype(F64)
    slopes = tensor.where(
        bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak)
    )
    weights = tensor.where(tensor.equal(bins, peak), 1, tensor.maximum(slopes, 0))
    return weights.astype(element_type(output_datatype))
