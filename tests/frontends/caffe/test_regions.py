"""The layers of two-stage detectors."""

from functools import partial

import numpy as np
import pytest
from frontends.caffe import oracles
from frontends.caffe.nets import (
    Case,
    assert_same,
    check_compiled,
    check_interpreted,
    random,
    save,
)

import nnkiln

ENGINES = pytest.mark.parametrize("engine", ["interpret", "compile"])
_rng = np.random.default_rng(0)
# Corners in halves, for ties in the rounding. Many boxes are reversed, or leave the image.
WILD = np.hstack([_rng.integers(2, size=(60, 1)), _rng.integers(-20, 140, (60, 4)) / 2])
TAME = np.array([[0, 0, 0, 23, 23], [1, 4, 2, 13, 20], [1, 7, 9, 8, 9]])


def roi(rois, grid, scale, shape=(2, 3, 19, 30), oracle=True):
    fields = f"pooled_h: {grid[0]} pooled_w: {grid[1]} spatial_scale: {scale}"
    loops = oracle and partial(oracles.roi_pooling, grid=grid, scale=scale)
    return Case("ROIPooling", fields, (shape, rois), oracle=loops)


def psroi(rois, side, scale, oracle=True):
    fields = f"output_dim: 2 group_size: {side} spatial_scale: {scale}"
    loops = oracle and partial(oracles.psroi_pooling, side=side, scale=scale)
    return Case("PSROIPooling", fields, ((2, 2 * side**2, 19, 30), rois), oracle=loops)


POOLS = [
    roi(WILD, (7, 3), 0.5),
    roi(WILD[:1], (1, 1), 1),
    psroi(WILD, 7, 0.5),
    psroi(WILD, 3, 0.3),
    roi(WILD, (6, 7), 0.0625),
    psroi(WILD, 1, 1),
    roi(TAME, (3, 2), 0.5, oracle=None),
    psroi(TAME, 3, 0.5, oracle=None),
]


@pytest.mark.parametrize("case", POOLS, ids=str)
def test_pools_interpreted(case, tmp_path):
    check_interpreted(case, tmp_path)


def test_pools_compiled(tmp_path):
    check_compiled(POOLS[:4], tmp_path)


@ENGINES
def test_the_image_and_the_number_of_regions_may_vary(engine, tmp_path):
    path = save(tmp_path, roi(TAME[..., None, None], (2, 3), 0.5).parts("y")[0])
    shapes = {"y_x0": (2, 3, "h", 30), "y_x1": ("n", 5, 1, 1)}
    runner = getattr(nnkiln, engine)(path, input_shapes=shapes, dims={"h": (1, 20), "n": (0, 9)})
    for height, count in ((20, 9), (1, 4), (7, 0)):
        x, rois = random((2, 3, height, 30)), np.float32(WILD[:count])
        got = runner.run({"y_x0": x, "y_x1": rois[..., None, None]})
        assert_same(got, {"y": oracles.roi_pooling(x, rois, (2, 3), 0.5)})

    wild = np.float32([[0, np.nan, -np.inf, 1e30, np.inf], [1, -1e9, 1e9, 1e9, np.nan]])
    assert np.isfinite(runner.run({"y_x0": x, "y_x1": wild[..., None, None]})["y"]).all()
    for image in (-1, 2):
        with pytest.raises(nnkiln.NnkilnError, match="out of range"):
            runner.run({"y_x0": x, "y_x1": np.float32([image, 0, 0, 1, 1]).reshape(1, 5, 1, 1)})


def proposals(fields, anchors):
    scores = np.random.default_rng(1).uniform(-0.2, 1, (1, 2 * anchors, 6, 9))
    bottoms = scores, random((1, 4 * anchors, 6, 9)) / 3, np.array([[90.5, 140, 1.6]])
    return Case("Proposal", fields, bottoms, tops=2)


PROPOSALS = [
    proposals("ratio: 0.5 ratio: 1 ratio: 2 scale: 2 scale: 4 post_nms_topn: 40", 6),
    proposals("ratio: 0.7 scale: 1 feat_stride: 3 base_size: 9 nms_thresh: 0.4", 1),
    proposals("ratio: 1 scale: 1 scale: 8 pre_nms_topn: 30 post_nms_topn: 35", 2),
]


@pytest.mark.parametrize(
    ("engine", "number"), [("compile", 0), *(("interpret", at) for at in range(len(PROPOSALS)))]
)
def test_proposals(engine, number, tmp_path):
    case = PROPOSALS[number]
    text, _, inputs, _ = case.parts("y")
    assert_same(
        getattr(nnkiln, engine)(save(tmp_path, text)).run(inputs), case.expected(tmp_path, "y")
    )


def test_a_proposals_min_size_is_ignored_with_a_warning(tmp_path):
    path = save(tmp_path, proposals("ratio: 1 scale: 1 min_size: 16", 1).parts("y")[0])
    with pytest.warns(nnkiln.NnkilnWarning, match="min_size of 16 is ignored"):
        nnkiln.interpret(path)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (roi(TAME, (0, 2), 1), "have to be positive"),
        (roi(TAME[:, 1:], (2, 2), 1), "is not regions of 5 numbers"),
        (roi(TAME, (2, 2), 1, shape=(3, 4, 5)), "is not a batch of images"),
        (
            Case("PSROIPooling", psroi(TAME, 3, 1).fields, ((1, 17, 4, 4), TAME)),
            "17 channels are not 2 for each of 3x3 bins",
        ),
        (proposals("ratio: 1 scale: 0", 1), "have to be positive"),
    ],
)
def test_what_does_not_fit_is_refused(case, cause, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match=f"layer 'y'.*{cause}"):
        nnkiln.interpret(save(tmp_path, case.parts("y")[0]))
