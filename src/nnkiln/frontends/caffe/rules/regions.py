"""The layers of two-stage detectors, which pool features over regions of interest."""

from __future__ import annotations

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.ir import sizes
from nnkiln.ir.values import Value
from nnkiln.nn import regions
from nnkiln.nn.indexing import fixed_size
from nnkiln.nn.windows import channels_first, channels_last
from nnkiln.support.errors import require


@caffe_layer("ROIPooling", "roi_pooling_param", "from the Fast R-CNN fork")
def roi_pooling(
    x: Value, rois: Value, *, pooled_h: int, pooled_w: int, spatial_scale: float = 1.0
) -> Value:
    grid = [pooled_h, pooled_w]
    require(min(grid) > 0, f"its pooled_h and pooled_w, {grid}, have to be positive")
    return channels_first(regions.max_pool(_images(x), _rows(rois), grid, spatial_scale))


@caffe_layer("PSROIPooling", "psroi_pooling_param", "from the R-FCN fork; needs the prototxt")
def psroi_pooling(
    x: Value, rois: Value, *, spatial_scale: float, output_dim: int, group_size: int
) -> Value:
    x = _images(x)
    channels = fixed_size(x, -1)
    require(
        min(output_dim, group_size) > 0 and channels == output_dim * group_size**2,
        f"{channels} channels are not {output_dim} for each of {group_size}x{group_size} bins",
    )
    y = regions.position_sensitive_pool(x, _rows(rois), group_size, spatial_scale)
    return channels_first(y)


def _images(x: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    return channels_last(x)


def _rows(rois: Value) -> Value:
    """The regions as a matrix. Nets declare them as `[n, 5]`, `[n, 5, 1, 1]` or `[1, 1, n, 5]`."""
    count = rois.type.size // 5
    fits = rois.rank and 5 in (sizes.product(rois.shape[1:]), rois.shape[-1])
    require(fits, f"{rois.type} is not regions of 5 numbers: an image and two corners")
    return rois.reshape((count, 5))
