"""Small models whose input varies in size, written by both of PyTorch's exporters.

    python -m benchmarks.exported FOLDER

It needs `torch` and `onnxscript`, and not nnkiln. The weights are random. Each file is for
`benchmarks.ranges`.
"""

from __future__ import annotations

import argparse
import itertools
import math
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F  # noqa: N812 (PyTorch's custom)

_WINDOW, _HEAD = 7, 16


def _windows(x: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // _WINDOW, _WINDOW, width // _WINDOW, _WINDOW, channels)
    return x.transpose(2, 3).reshape(-1, _WINDOW**2, channels)


class _SwinBlock(nn.Module):
    """Attention within windows: padding to whole ones, a roll, and a mask by slice assignment."""

    def __init__(self, channels: int, shift: int) -> None:
        super().__init__()
        self.shift, self.heads = shift, channels // _HEAD
        self.norm, self.qkv = nn.LayerNorm(channels), nn.Linear(channels, 3 * channels)
        self.bias = nn.Parameter(torch.randn(self.heads, _WINDOW**2, _WINDOW**2))
        self.project = nn.Linear(channels, channels)
        wide = nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)
        self.mlp = nn.Sequential(nn.LayerNorm(channels), *wide)

    def _mask(self, height: int, width: int) -> Tensor:
        regions = torch.zeros(1, height, width, 1)
        parts = slice(0, -_WINDOW), slice(-_WINDOW, -self.shift), slice(-self.shift, None)
        for number, (rows, columns) in enumerate(itertools.product(parts, parts)):
            regions[:, rows, columns] = number
        regions = _windows(regions)
        differences = regions - regions.transpose(1, 2)
        return differences.masked_fill(differences != 0, -100).unsqueeze(1)

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, channels = x.shape
        below, right = ((_WINDOW - n % _WINDOW) % _WINDOW for n in (height, width))
        y = F.pad(self.norm(x), (0, 0, 0, right, 0, below))
        _, tall, wide, _ = y.shape
        y = y.roll((-self.shift, -self.shift), (1, 2)) if self.shift else y
        qkv = self.qkv(_windows(y)).reshape(-1, _WINDOW**2, 3, self.heads, _HEAD)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
        scores = q * _HEAD**-0.5 @ k.transpose(2, 3) + self.bias
        scores = scores + self._mask(tall, wide) if self.shift else scores
        y = self.project((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        y = y.reshape(1, tall // _WINDOW, wide // _WINDOW, _WINDOW, _WINDOW, channels)
        y = y.transpose(2, 3).reshape(1, tall, wide, channels)
        y = y.roll((self.shift, self.shift), (1, 2)) if self.shift else y
        x = x + y[:, :height, :width]
        return x + self.mlp(x)


class _Swin(nn.Module):
    def __init__(self, channels: int = 48) -> None:
        super().__init__()
        self.embed, self.merge = nn.Conv2d(3, channels, 4, 4), nn.Linear(4 * channels, 2 * channels)
        self.first, self.second = (
            nn.Sequential(_SwinBlock(n, 0), _SwinBlock(n, _WINDOW // 2))
            for n in (channels, 2 * channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4))
        x = self.first(self.embed(x).permute(0, 2, 3, 1))
        x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.second(self.merge(torch.cat(corners, -1)))


class _FramedConv(nn.Conv1d):
    """A causal convolution that first pads its input to whole frames, in floats."""

    def forward(self, x: Tensor) -> Tensor:
        (window,), (stride,), length = self.kernel_size, self.stride, x.shape[-1]
        before = window - stride
        frames = (length - window + before) / stride + 1
        whole = frames.ceil().long() if isinstance(frames, Tensor) else math.ceil(frames)
        after = (whole - 1) * stride + window - before - length
        return super().forward(F.pad(x, (before, after), "reflect"))


class _Residual(nn.Sequential):
    def __init__(self, n: int) -> None:
        super().__init__(nn.ELU(), _FramedConv(n, n // 2, 3), nn.ELU(), _FramedConv(n // 2, n, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Trimmed(nn.ConvTranspose1d):
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return y[..., : y.shape[-1] - self.stride[0]]


class _Recurrent(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x.permute(2, 0, 1))[0].permute(1, 2, 0)


def _encodec(channels: int = 8) -> nn.Module:
    """The encoder and the decoder, without the quantiser between them."""
    down, up = [_FramedConv(1, channels, 7)], [nn.ELU(), _FramedConv(channels, 1, 7)]
    for stride in (2, 4, 5, 8):
        wider = channels, 2 * channels, 2 * stride, stride
        down += [_Residual(channels), nn.ELU(), _FramedConv(*wider)]
        up[:0] = [nn.ELU(), _Trimmed(2 * channels, channels, *wider[2:]), _Residual(channels)]
        channels *= 2
    middle = nn.ELU(), _FramedConv(channels, 32, 7), _FramedConv(32, channels, 7)
    return nn.Sequential(*down, _Recurrent(channels, channels), *middle, *up)


def _double(before: int, after: int) -> nn.Module:
    halves = (
        (nn.Conv2d(n, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU())
        for n in (before, after)
    )
    return nn.Sequential(*itertools.chain(*halves))


class _UNet(nn.Module):
    """It pads each upsampled level to the size of its skip connection."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_double, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.mix = nn.ModuleList(_double(2 * n, n) for n in widths[-2::-1])
        self.classify = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for layer in self.down:
            skips.append(x := layer(F.max_pool2d(x, 2) if skips else x))
        for up, mix, skip in zip(self.up, self.mix, skips[-2::-1], strict=True):
            x = up(x)
            dy, dx = (skip.shape[axis] - x.shape[axis] for axis in (2, 3))
            x = mix(torch.cat([skip, F.pad(x, (dx // 2, dx - dx // 2, dy // 2, dy - dy // 2))], 1))
        return self.classify(x)


def _dense(*widths: int) -> nn.Module:
    layers = ((nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain(*layers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    image = torch.randn(1, 3, 131, 150), {2: "height", 3: "width"}
    models = {
        "swin": (_Swin(), *image),
        "encodec": (_encodec(), torch.randn(1, 1, 5001), {2: "samples"}),
        "unet": (_UNet(), *image),
        "wide_dense": (_dense(384, 1536, 384), torch.randn(5, 384), {0: "rows"}),
        "narrow_dense": (_dense(128, 128, 128, 128), torch.randn(5, 128), {0: "rows"}),
    }
    for name, (model, x, axes) in models.items():
        for exporter, options in (
            ("script", {"dynamo": False, "dynamic_axes": {"x": axes}, "opset_version": 17}),
            ("dynamo", {"dynamo": True, "dynamic_shapes": (axes,), "external_data": False}),
        ):
            path = folder / f"{name}_{exporter}.onnx"
            torch.onnx.export(model.eval(), (x,), path, input_names=["x"], verbose=False, **options)


if __name__ == "__main__":
    main()
