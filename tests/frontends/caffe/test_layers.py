import itertools

import numpy as np
import pytest
from frontends.caffe import oracles
from frontends.caffe.cases import GROUPS
from frontends.caffe.nets import (
    Case,
    assert_same,
    check_compiled,
    check_interpreted,
    input_layer,
    layer,
    opencv,
    random,
    save,
)

import nnkiln
from nnkiln.frontends import caffe

CASES = [case for group in GROUPS.values() for case in group]
ENGINES = pytest.mark.parametrize("engine", ["interpret", "compile"])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_interpreted(case, tmp_path):
    check_interpreted(case, tmp_path)


@pytest.mark.parametrize("group", GROUPS)
def test_compiled(group, tmp_path):
    check_compiled(GROUPS[group], tmp_path)


def test_every_type_has_a_case():
    elsewhere = {"DetectionOutput", "Input", "Silence", "BN", "Unpooling"}
    elsewhere |= {"Proposal", "PSROIPooling", "ROIPooling"}
    assert {case.type for case in CASES} | elsewhere == set(caffe.supported())


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("varies", [False, True])
def test_pooling_follows_caffes_loops_at_every_size(method, varies, tmp_path):
    windows = [
        ((k, 3), (s, 2), (p, q))
        for k, s, p, q in itertools.product((2, 3, 4), (1, 2, 3), (0, 1, 2), (0, 1))
        if p < k and (s <= k or p or q or method == "MAX")
    ]
    text = input_layer("x", (1, 2, 4, 4))
    for at, ((k, kw), (s, sw), (p, pw)) in enumerate(windows):
        fields = f"kernel_h: {k} kernel_w: {kw} stride_h: {s} stride_w: {sw} pad_h: {p} pad_w: {pw}"
        text += layer(at, "Pooling", "x", f"y{at}", f"pooling_param {{ pool: {method} {fields} }}")
    path = save(tmp_path, text)
    for height in (4, 5, 6):
        x = random((1, 2, height, 6))
        options = {"input_shapes": {"x": (1, 2, "h" if varies else height, 6)}}
        runner = nnkiln.interpret(path, **options, dims={"h": (4, 9)} if varies else {})
        wanted = {f"y{at}": oracles.pooling(x, method, *w) for at, w in enumerate(windows)}
        assert_same(runner.run({"x": x}), wanted)


@ENGINES
def test_an_lstm_goes_on_from_one_run_to_the_next(engine, tmp_path):
    case = Case("LSTM", "num_output: 3", ((2, 1, 5), np.ones((2, 1))), ((12, 5), (12,), (12, 3)))
    text, weights, inputs, _ = case.parts("y")
    x, goes_on = (np.concatenate([array] * 2) for array in inputs.values())
    wanted = oracles.lstm(x, goes_on, np.zeros((1, 3)), np.zeros((1, 3)), *weights["y"])[0]
    runner = getattr(nnkiln, engine)(save(tmp_path, text, weights))
    assert_same(runner.run(inputs), {"y": wanted[:2]})
    assert_same(runner.run(inputs), {"y": wanted[2:]})
    runner.reset()
    assert_same(runner.run(inputs), {"y": wanted[:2]})


@ENGINES
@pytest.mark.parametrize("index", [-1, 5])
def test_an_embedding_stops_at_an_index_out_of_range(engine, index, tmp_path):
    case = Case("Embed", "num_output: 3 input_dim: 5", ((1,),), ((5, 3), (3,)))
    runner = getattr(nnkiln, engine)(save(tmp_path, *case.parts("y")[:2]))
    with pytest.raises(nnkiln.NnkilnError, match="out of range"):
        runner.run({"y_x0": np.float32([index])})


def detector(fields, location_classes=1):
    corners = np.random.default_rng(1).uniform(0, 0.6, (30, 2))
    boxes = np.concatenate([corners, corners + 0.4], 1).ravel()
    priors = np.stack([boxes, np.tile([0.1, 0.1, 0.2, 0.2], 30)])[None]
    offsets = random((2, 120 * location_classes)) / 4
    scores = np.random.default_rng(2).uniform(size=(2, 90))
    return Case("DetectionOutput", f"num_classes: 3 {fields}", (offsets, scores, priors))


_USUAL = "share_location: true background_label_id: 0 confidence_threshold: 0.2"
DETECTORS = [
    detector(f"{_USUAL} code_type: CENTER_SIZE keep_top_k: 7 nms_param {{ nms_threshold: 0.45 }}"),
    detector(
        f"{_USUAL} code_type: CORNER keep_top_k: 50 clip: true "
        "nms_param { nms_threshold: 0.2 top_k: 9 }"
    ),
    detector(
        "share_location: false background_label_id: -1 confidence_threshold: 0.5 keep_top_k: 60 "
        "code_type: CENTER_SIZE variance_encoded_in_target: true nms_param { nms_threshold: 0.3 }",
        location_classes=3,
    ),
]


def without_variances(case, inputs):
    """Where Caffe ignores the variances of the priors, OpenCV wants them gone."""
    return {"y_x2": inputs["y_x2"][:, :1]} if "variance_encoded" in case.fields else {}


@ENGINES
@pytest.mark.parametrize("case", DETECTORS, ids=range(len(DETECTORS)))
def test_detections(engine, case, tmp_path):
    text, _, inputs, _ = case.parts("y")
    path = save(tmp_path, text)
    runner = getattr(nnkiln, engine)(path)
    # OpenCV fills up with rows of zeros, and does not keep Caffe's order.
    rows = opencv(path, inputs | without_variances(case, inputs), ["y"])["y"][0, 0]
    rows = rows[rows[:, 2] > 0]
    rows = rows[np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0]))]
    assert len(rows) > 10
    assert_same(runner.run(inputs), {"y": rows[None, None]})

    nothing = np.float32([[[[0, *[-1] * 6], [1, *[-1] * 6]]]])
    assert_same(runner.run(inputs | {"y_x1": inputs["y_x1"] * 0}), {"y": nothing})


def test_corner_size_offsets_count_in_sides_of_the_prior(tmp_path):
    """OpenCV does not have this code."""
    bottoms = ([[1, 2, 3, 4]], [[0.1, 0.9]], [[[0, 0, 0.5, 0.25], [0.1] * 4]])
    wanted = np.array([[[[0, 1, 0.9, 0.05, 0.05, 0.65, 0.35]]]])
    fields = "num_classes: 2 code_type: CORNER_SIZE"
    case = Case("DetectionOutput", fields, tuple(map(np.array, bottoms)), oracle=lambda *_: wanted)
    check_interpreted(case, tmp_path)
