"""Custom operators: a detector's post-processing, and MediaPipe's."""

import struct
from itertools import product

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from frontends.tflite.nets import F32, I8, U8, Net, litert

import nnkiln
from nnkiln.frontends import tflite
from nnkiln.frontends.options import ModelOptions

ENGINES = pytest.mark.parametrize("engine", ["interpret", "compile"])
DETECTION = "TFLite_Detection_PostProcess"
USUAL = {
    "max_detections": 12,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.4,
    "num_classes": 5,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}
SAME, VALID = 1, 2
"""As the C API numbers them."""


def detector(net, dtype=F32, background=1, anchors=40, width=4, scores=None, raw=None, **changes):
    """Quantised scores have 16 levels, so that there are many ties, also with the threshold."""
    fields = {name: x for name, x in (USUAL | changes).items() if x is not None}
    priors = np.hstack([net.random((anchors, 2), F32, 0, 1), net.random((anchors, 2), F32, 0.3, 1)])
    shape = (1, anchors, fields.get("num_classes", 5) + background)
    if dtype == F32:
        inputs = [net.input((1, anchors, width)), net.input(shape, F32, 0, 1, scores), priors]
    else:
        low = np.iinfo(dtype).min
        inputs = [
            net.input((1, anchors, width), dtype, scale=0.02, zero_point=low + 120),
            net.input(shape, dtype, low, low + 15, scale=1 / 16, zero_point=low),
            net.constant((priors * 255 + low).astype(dtype), scale=1 / 255, zero_point=low),
        ]
    if dtype == I8:  # LiteRT's kernel takes no int8, so the converter dequantises it first
        inputs = [net.op("DEQUANTIZE", [x], shown=False, dtype=F32, scale=None) for x in inputs]
    table = bytes(flexbuffers.Dumps(fields)) if raw is None else raw
    net.op(DETECTION, inputs, table, outputs=[net.tensor() for _ in range(4)])
    return fields


def written_only(outputs, fields):
    """LiteRT's results, with zeros for the entries that it leaves unwritten."""
    *columns, count = outputs
    shown, entries = fields["max_classes_per_detection"], np.arange(columns[1].size)
    written = entries < count
    if not fields.get("use_regular_nms"):
        written = (entries // shown < count) & (entries % shown < fields["num_classes"])
    for column in columns:
        column[0, ~written] = 0
    return [*columns, count]


REGULAR = {"use_regular_nms": True}
DETECTORS = {
    "fast": {},
    "regular": REGULAR,
    "uint8": {"dtype": U8, "num_classes": 37},
    "uint8 regular": REGULAR | {"dtype": U8, "detections_per_class": 3},
    "int8": {"dtype": I8, "background": 0},
    "int8 regular": REGULAR | {"dtype": I8, "background": 0, "max_detections": 90},
    "classes per detection": {"max_classes_per_detection": 3, "max_detections": 30},
    "more than there are classes": {"max_classes_per_detection": 7},
    "classes per detection, regular": REGULAR | {"max_classes_per_detection": 2},
    "few pass": {"nms_score_threshold": 0.98},
    "few pass, regular": REGULAR | {"nms_score_threshold": 0.98},
    "on the threshold": {"dtype": U8, "nms_score_threshold": 15 / 16, "max_detections": 30},
    "none pass": {"nms_score_threshold": 2},
    "none pass, regular": REGULAR | {"nms_score_threshold": 2},
    "all tie": {"scores": np.full((1, 40, 6), 0.5)},
    "one class": REGULAR | {"num_classes": 1, "detections_per_class": 2},
    "one anchor": {"anchors": 1, "nms_score_threshold": None},
    "key points": {"width": 10, "_output_types": [1, 1, 1, 1], "_output_quantized": True},
}


def check_detectors(names, engine, folder):
    net = Net()
    settings = [detector(net, **DETECTORS[name]) for name in names]
    wanted = litert(net)
    runs = net.run(getattr(nnkiln, engine)(net.save(folder)))
    for (got, outputs), (at, fields) in product(
        zip(runs, wanted, strict=True), enumerate(settings)
    ):
        own = slice(4 * at, 4 * at + 4)
        for a, b in zip(got[own], written_only(outputs[own], fields), strict=True):
            np.testing.assert_allclose(a, b, atol=2e-6, err_msg=names[at], strict=True)


@pytest.mark.parametrize("name", DETECTORS)
def test_detections_interpreted(name, tmp_path):
    check_detectors([name], "interpret", tmp_path)


def test_detections_compiled(tmp_path):
    names = ["uint8", "uint8 regular", "more than there are classes", "none pass, regular"]
    check_detectors(names, "compile", tmp_path)


def test_of_classes_that_tie_the_lower_comes_first(tmp_path):
    """LiteRT's order among them is unspecified, so it is the oracle for all but the classes."""
    net = Net()
    scores = np.tile([0.9, 0.5, 0.7, 0.5, 0.7, 0.5], (1, 40, 1))
    fields = detector(net, scores=scores, max_classes_per_detection=3, max_detections=2)
    wanted = written_only(litert(net)[0], fields)
    wanted[1] = np.float32([[1, 3, 0] * 2])
    for a, b in zip(net.run(nnkiln.interpret(net.save(tmp_path)))[0], wanted, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-6, strict=True)


def test_detections_are_float_whatever_the_file_says(tmp_path):
    net = Net()
    fields = detector(net, U8)
    for index in net.graph.outputs:
        net.graph.tensors[index].type = net.graph.tensors[0].type
    wanted = written_only(litert(net)[0], fields)
    for a, b in zip(net.run(nnkiln.interpret(net.save(tmp_path)))[0], wanted, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-6, strict=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"raw": b""}, "custom options are cut short or damaged"),
        ({"raw": bytes(flexbuffers.Dumps([1, 2]))}, "custom options are cut short or damaged"),
        ({"num_classes": None}, "it has no num_classes"),
        ({"y_scale": "ten"}, "its option y_scale is not a number"),
        ({"y_scale": float("nan")}, "its option y_scale is nan"),
        ({"y_scale": 0.0}, "divides the box encodings by"),
        ({"max_detections": -1}, "have to be positive"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold is 0.0"),
        ({"background": 2}, "do not fit 5 classes"),
        ({"width": 3}, "under 4 numbers"),
    ],
)
def test_a_bad_detector_is_located(changes, cause, tmp_path):
    net = Net()
    detector(net, **changes)
    with pytest.raises(nnkiln.NnkilnError, match=f"node .*{DETECTION}.*{cause}"):
        nnkiln.interpret(net.save(tmp_path))


def test_damaged_options_are_refused_or_read():
    net, whole = Net(), bytes(flexbuffers.Dumps(USUAL))
    detector(net, anchors=2)
    data, refused = net.bytes(), 0
    for at in range(len(whole) - 130, len(whole)):  # what comes before is the text of the keys
        damaged = whole[:at] + net.rng.bytes(1) + whole[at + 1 :]
        try:
            tflite.load(data.replace(whole, damaged), None, ModelOptions())
        except nnkiln.NnkilnError:
            refused += 1
    assert refused > 20


def assert_like_xnnpack(net, engine, folder):
    """Only LiteRT's XNNPACK delegate has MediaPipe's operators."""
    wanted = litert(net, OpResolverType.AUTO)
    for got, outputs in zip(
        net.run(getattr(nnkiln, engine)(net.save(folder))), wanted, strict=True
    ):
        for a, b in zip(got, outputs, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5, strict=True)


def transposed(net, x, window, strides, padding, space):
    inputs = [x, net.weights(3, *window, x.shape[-1]), net.weights(3)]
    table = struct.pack("<3i", padding, *strides[::-1])
    return net.op("Convolution2DTransposeBias", inputs, table, shape=(x.shape[0], *space, 3))


@ENGINES
def test_transposed_convolution_with_bias(engine, tmp_path):
    net = Net()
    for window, strides, padding, space in (
        ((2, 2), (2, 2), SAME, (8, 10)),
        ((2, 2), (2, 2), SAME, (8, 9)),
        ((4, 3), (2, 1), SAME, (8, 5)),
        ((3, 5), (2, 3), SAME, (7, 15)),
        ((3, 2), (2, 1), VALID, (9, 6)),
    ):
        transposed(net, net.input((2, 4, 5, 2)), window, strides, padding, space)
    assert_like_xnnpack(net, engine, tmp_path)


def test_a_transposed_convolution_follows_a_resized_input(tmp_path):
    small, large = Net(), Net()
    for net, n in ((small, 2), (large, 5)):
        x = net.input((1, n, 4, 2), name="x")
        net.rng = np.random.default_rng(1)
        transposed(net, x, (4, 4), (2, 2), SAME, (2 * n, 8))
    runner = nnkiln.interpret(small.save(tmp_path), input_shapes={"x": (1, 5, 4, 2)})
    np.testing.assert_allclose(large.run(runner), litert(large, OpResolverType.AUTO), atol=1e-5)


def test_without_a_stored_shape_it_crops_as_mediapipe_does(tmp_path):
    """That is by the SAME padding of its input, which for 5 columns is one."""
    net = Net()
    y = transposed(net, net.input((1, 4, 5, 2)), (2, 2), (2, 2), SAME, (8, 9))
    wanted, y.table.shape = litert(net, OpResolverType.AUTO), []
    np.testing.assert_allclose(net.run(nnkiln.interpret(net.save(tmp_path))), wanted, atol=1e-5)


def pool_options(window, strides, padding=SAME):
    return struct.pack("<10i", padding, *strides[::-1], *window[::-1], *[0] * 5)


@ENGINES
def test_pooling_and_unpooling(engine, tmp_path):
    net = Net()
    for window in ((2, 2), (3, 2)):
        x, table = net.input((2, 6, 8, 3)), pool_options(window, window, VALID)
        pooled = [net.tensor((2, 6 // window[0], 4, 3)) for _ in range(2)]
        net.op("MaxPoolingWithArgmax2D", [x], table, outputs=pooled, shown=False)
        negated = net.op("NEG", pooled[:1], shape=pooled[0].shape)
        net.op("MaxUnpooling2D", [negated, pooled[1]], table, shape=x.shape)
    assert_like_xnnpack(net, engine, tmp_path)


@ENGINES
def test_the_places_of_the_maxima_are_mediapipes(engine, tmp_path):
    """XNNPACK has an encoding of its own for them, so the oracle is NumPy. The first tie wins."""
    net = Net()
    data = net.rng.integers(-4, 0, (1, 5, 7, 2)).astype(F32)
    x, outputs = net.input(data.shape, data=data), [net.tensor(), net.tensor()]
    net.op("MaxPoolingWithArgmax2D", [x], pool_options((3, 4), (1, 2)), outputs=outputs)
    padded = np.pad(data, [(0, 0), (1, 1), (1, 2), (0, 0)], constant_values=-np.inf)
    seen = np.lib.stride_tricks.sliding_window_view(padded, (3, 4), (1, 2))[:, :, ::2]
    seen = seen.reshape(1, 5, 4, 2, 12)
    got = net.run(getattr(nnkiln, engine)(net.save(tmp_path)))[0]
    np.testing.assert_equal(got, [seen.max(-1), seen.argmax(-1).astype(F32) + np.float32(0.1)])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"\1\0\0\0", "cut short or damaged"),
        (pool_options((2, 2), (2, 2), padding=0), "cut short or damaged"),
        (pool_options((3, 3), (2, 2)), "has to equal its strides"),
        (pool_options((2, 2), (2, 2)), "out of range"),
    ],
)
def test_bad_unpooling_is_refused(table, cause, tmp_path):
    net = Net()
    net.op("MaxUnpooling2D", [net.input((1, 1, 1, 1)), np.full((1, 1, 1, 1), 4, F32)], table)
    with pytest.raises(nnkiln.NnkilnError, match=f"MaxUnpooling2D.*{cause}"):
        nnkiln.interpret(net.save(tmp_path))
