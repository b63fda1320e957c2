"""Caffe's own loops in NumPy, for the layers that OpenCV lacks or computes differently."""

import itertools
import math

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def pooling(x, method, window, strides, pads):
    counts = []
    for n, k, s, p in zip(x.shape[2:], window, strides, pads, strict=True):
        count = math.ceil((n + 2 * p - k) / s) + 1
        counts.append(count - (any(pads) and (count - 1) * s >= n + p))
    y = np.zeros((*x.shape[:2], *counts))
    for place in np.ndindex(*counts):
        cuts, size = [], 1
        for at, n, k, s, p in zip(place, x.shape[2:], window, strides, pads, strict=True):
            start = at * s - p
            end = min(start + k, n + p)
            size *= end - start
            cuts.append(slice(max(start, 0), end))
        seen = x[:, :, *cuts]
        if method == "MAX":
            y[:, :, *place] = seen.max((2, 3), initial=np.finfo(np.float32).min)
        else:
            y[:, :, *place] = seen.sum((2, 3)) / size
    return y


def deconvolution(x, w, stride, pad, dilation, groups):
    space = [
        (n - 1) * stride + (k - 1) * dilation + 1
        for n, k in zip(x.shape[2:], w.shape[2:], strict=True)
    ]
    y = np.zeros((len(x), w.shape[1] * groups, *space))
    for channel, row, column, i, j in np.ndindex(*x.shape[1:], *w.shape[2:]):
        first = channel // (len(w) // groups) * w.shape[1]
        at = (row * stride + i * dilation, column * stride + j * dilation)
        y[:, first : first + w.shape[1], *at] += np.outer(
            x[:, channel, row, column], w[channel, :, i, j]
        )
    return y[:, :, pad : space[0] - pad, pad : space[1] - pad]


def ranked(x, axis, count):
    """Positions and values. Caffe sorts (value, position) pairs, so the last of equals wins."""

    def best(row):
        return [at for _, at in sorted(zip(row, itertools.count()), reverse=True)[:count]]

    positions = np.apply_along_axis(best, axis, x)
    return positions, np.take_along_axis(x, positions, axis)


def lstm(x, goes_on, h, c, w, b, w_h, static=0):
    outputs = []
    for row, flag in zip(x.reshape(*x.shape[:2], -1), goes_on[..., None], strict=True):
        i, f, o, g = np.split(row @ w.T + b + static + (flag * h) @ w_h.T, 4, axis=-1)
        c = flag * sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h.reshape(h.shape[-2:]))
    return np.stack(outputs), h, c


def rnn(x, goes_on, h, w, b, w_h, w_o, b_o):
    outputs = []
    for row, flag in zip(x, goes_on[..., None], strict=True):
        h = np.tanh(row @ w.T + b + (flag * h) @ w_h.T)
        outputs.append(np.tanh(h[0] @ w_o.T + b_o))
    return np.stack(outputs), h


def pooling_mask(x, window, stride, pad):
    y = pooling(x, "MAX", [window] * 2, [stride] * 2, [pad] * 2)
    mask, (height, width) = np.full(y.shape, -1.0), x.shape[2:]
    for image, channel, row, column in np.ndindex(y.shape):
        best = np.finfo(np.float32).min
        for i, j in np.ndindex(window, window):
            i, j = row * stride - pad + i, column * stride - pad + j
            if 0 <= i < height and 0 <= j < width and x[image, channel, i, j] > best:
                best, mask[image, channel, row, column] = x[image, channel, i, j], i * width + j
    return y, mask


def unpooling(x, mask, space):
    y = np.zeros((*x.shape[:2], *space))
    for place in np.ndindex(x.shape):
        y[place[:2]].flat[int(mask[place])] = x[place]
    return y


def _rounded(x):
    """C's `round`, whose ties go away from zero."""
    return np.trunc(x.astype(float) + np.copysign(0.5, x)).astype(np.float32)


def _cut(low, high):
    return slice(max(math.floor(low), 0), max(math.ceil(high), 0))


def roi_pooling(x, rois, grid, scale):
    """The bins' edges depend on float32's rounding."""
    y = np.zeros((len(rois), x.shape[1], *grid))
    for out, roi in zip(y, rois.astype(np.float32), strict=True):
        low, high = _rounded(roi[1:] * np.float32(scale)).reshape(2, 2)[:, ::-1]
        steps = np.maximum(high - low + 1, 1) / np.float32(grid)
        for place in np.ndindex(*grid):
            at = np.float32(place)
            edges = np.floor(at * steps) + low, np.ceil((at + 1) * steps) + low
            seen = x[int(roi[0]), :, *map(_cut, *edges)]
            out[:, *place] = seen.max((1, 2)) if seen.size else 0
    return y


def psroi_pooling(x, rois, side, scale):
    x = x.reshape(len(x), -1, side, side, *x.shape[2:])
    y = np.zeros((len(rois), x.shape[1], side, side))
    for out, roi in zip(y, rois.astype(np.float32), strict=True):
        corners = (_rounded(roi[1:]) + np.float32([0, 0, 1, 1])) * np.float32(scale)
        low, high = corners.reshape(2, 2)[:, ::-1]
        steps = np.maximum(high - low, np.float32(0.1)) / np.float32(side)
        for place in np.ndindex(side, side):
            at = np.float32(place)
            seen = x[int(roi[0]), :, *place, *map(_cut, at * steps + low, (at + 1) * steps + low)]
            out[:, *place] = seen.mean((1, 2)) if seen.size else 0
    return y
