"""Whole nets: the ways in which Caffe's files declare inputs, wire layers and store weights."""

import codecs

import numpy as np
import pytest
from frontends.caffe.nets import assert_same, input_layer, layer, message, opencv, random, save
from frontends.caffe.samples import BODY, NET, OLD_NET, SHAPE, WEIGHTS

import nnkiln
from nnkiln.frontends import caffe
from nnkiln.frontends.options import ModelOptions

INPUTS = {"data": random(SHAPE, 9)}
TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    return opencv(save(tmp_path_factory.mktemp("net"), NET, WEIGHTS), INPUTS, ["prob"])


def run(path, **options):
    return nnkiln.interpret(path, **options).run(INPUTS)


@pytest.mark.parametrize("prototxt", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        NET,
        OLD_NET,
        input_layer("data", SHAPE) + BODY,
        'input: "data" input_shape { dim: [2, 3, 6, 6] }' + BODY,
        layer(
            "memory",
            "MemoryData",
            "",
            "data label",
            "memory_data_param { batch_size: 2 channels: 3 height: 6 width: 6 }",
        )
        + BODY,
        layer("d", "DummyData", "", "data", "dummy_data_param { shape { dim: [2, 3, 6, 6] } }")
        + BODY,
        layer("d", "DummyData", "", "data", "dummy_data_param {num:2 channels:3 height:6 width:6}")
        + BODY,
    ],
    ids=["input_dim", "old layers", "Input", "input_shape", "memory", "dummy", "old dummy"],
)
def test_ways_to_declare_the_input(text, prototxt, wanted, tmp_path):
    assert_same(run(save(tmp_path, text, WEIGHTS, prototxt)), wanted)


def test_compiled(wanted, tmp_path):
    assert_same(nnkiln.compile(save(tmp_path, NET, WEIGHTS)).run(INPUTS), wanted)


@pytest.mark.parametrize(("weights", "definition"), [(OLD_NET, NET), (NET, OLD_NET)])
def test_old_and_new_files_mix(weights, definition, wanted, tmp_path):
    (tmp_path / "deploy.txt").write_text(definition)
    path = save(tmp_path, weights, WEIGHTS, prototxt=False)
    path.with_suffix(".prototxt").write_text("the option wins over this file")
    assert_same(run(path, prototxt=tmp_path / "deploy.txt"), wanted)


@pytest.mark.parametrize("storage", ["four axes", "doubles", "raw", "oldest layers"])
def test_ways_to_store_weights(storage, wanted, tmp_path):
    path, net = save(tmp_path, NET), message(OLD_NET, WEIGHTS)
    for entry in net.layers:
        for blob in entry.blobs:
            if storage == "four axes":
                blob.num, blob.channels, blob.height, blob.width = [1, 1, 1, *blob.shape.dim][-4:]
                blob.ClearField("shape")
            elif storage == "doubles":
                blob.double_data.extend(blob.data)
                blob.ClearField("data")
            elif storage == "raw":
                blob.raw_data, blob.raw_data_type = np.array(blob.data, "<f4").tobytes(), "FLOAT"
                blob.ClearField("data")
        if storage == "oldest layers":
            entry.layer.name = entry.name
            entry.layer.blobs.extend(entry.blobs)
            for name in ("name", "type", "blobs"):
                entry.ClearField(name)
    path.write_bytes(net.SerializeToString())
    assert_same(run(path), wanted)


def test_a_batch_may_vary(wanted, tmp_path):
    options = {"input_shapes": {"data": ("n", 3, 6, 6)}, "dims": {"n": (1, 4)}}
    runner = nnkiln.interpret(save(tmp_path, NET, WEIGHTS), **options)
    assert_same(runner.run(INPUTS), wanted)
    assert_same(runner.run({"data": INPUTS["data"][:1]}), {"prob": wanted["prob"][:1]})


def test_a_snapshot_from_training_loses_its_labels_and_losses(wanted, tmp_path):
    parts = "fc_fc_0_split_0 fc_fc_0_split_1"
    text = (
        layer("feed", "HDF5Data", "", "labels data", TRAIN)
        + layer("cut", "Slice", "labels", "label spare")
        + layer("hush", "Silence", "spare", "")
        + BODY[: BODY.index('layer { name: "prob"')]
        + layer("fc_fc_0_split", "Split", "fc", parts)
        + layer("loss", "SoftmaxWithLoss", "fc_fc_0_split_0 label", "loss")
        + layer("top1", "Accuracy", "fc_fc_0_split_1 label", "top1")
        + layer("twice", "Power", "loss", "twice")
    )
    outputs = run(save(tmp_path, text, WEIGHTS, prototxt=False), input_shapes={"data": SHAPE})
    assert list(outputs) == ["fc"]
    powers = np.exp(outputs["fc"])
    assert_same({"prob": powers / powers.sum(1, keepdims=True)}, wanted)


@pytest.mark.parametrize(
    ("rules", "included"),
    [
        (TRAIN, False),
        (TEST, True),
        (TRAIN + TEST, True),
        ("exclude { phase: TEST }", False),
        ("exclude { phase: TRAIN }", True),
        ('include { stage: "deploy" }', True),
        ('include { stage: "deploy" stage: "other" }', False),
        ('include { not_stage: "deploy" }', False),
        ("include { min_level: 2 max_level: 2 }", True),
        ("include { min_level: 3 }", False),
        ("include { max_level: 1 }", False),
    ],
)
def test_rules_choose_the_layers(rules, included, tmp_path):
    text = 'state { level: 2 stage: "deploy" }' + input_layer("data", SHAPE)
    text += layer("y", "Dropout", "data", "y") + layer("abs", "AbsVal", "y", "y", rules)
    x = INPUTS["data"]
    assert_same(run(save(tmp_path, text)), {"y": abs(x) if included else x})


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_batch_norm_for_each_phase_uses_the_stored_statistics(snapshot, tmp_path):
    start = input_layer("data", SHAPE)
    training = f"{TRAIN} batch_norm_param {{ use_global_stats: false eps: 1 }}"
    weights = {"norm": [np.full(3, 2.0), np.full(3, 6.0), np.full(1, 2.0)]}
    saved = start + layer("norm", "BatchNorm", "data", "y", f"{training} phase: TRAIN")
    path = save(tmp_path, saved, weights, prototxt=False)
    if not snapshot:
        path.with_suffix(".prototxt").write_text(
            start
            + layer("norm", "BatchNorm", "data", "y", training)
            + layer("norm", "BatchNorm", "data", "y", f"{TEST} batch_norm_param {{ eps: 1 }}")
        )
    assert_same(run(path), {"y": (INPUTS["data"] - 1) / 2})


def test_outputs_are_the_unread_blobs_and_a_layer_in_place_spares_earlier_readers(tmp_path):
    text = (
        input_layer("data", SHAPE)
        + layer("copy", "Dropout", "data", "b")
        + layer("early", "Power", "b", "z", "power_param { scale: -1 }")
        + layer("relu", "ReLU", "b", "b")
        + layer("unwanted", "Mystery", "b", "c")
        + layer("hush", "Silence", "c", "")
        + layer("late", "Dropout", "b", "a")
    )
    x = INPUTS["data"]
    assert_same(run(save(tmp_path, text)), {"z": -x, "a": np.maximum(x, 0)})


def test_layers_of_one_name_take_its_weights_in_turn(tmp_path):
    types = ("ReLU", "Scale", "Bias")
    text = input_layer("data", SHAPE) + "".join(layer("n", t, "data", "data") for t in types)
    path, net = save(tmp_path, text), message(text)
    for entry, number in zip(net.layer[2:], (2, 5), strict=True):
        entry.blobs.add(data=[number] * 3).shape.dim.append(3)
    path.write_bytes(net.SerializeToString())
    assert_same(run(path), {"data": np.maximum(INPUTS["data"], 0) * 2 + 5})


COMMENTED = "# réseau { 网络\n" + NET.replace("}\n", '} # "done": }\n')
SAVED_AS = {
    "comments": COMMENTED.encode(),
    "bom": codecs.BOM_UTF8 + NET.encode(),
    "crlf": COMMENTED.replace("\n", "\r\n").encode(),
    "cr": COMMENTED.replace("\n", "\r").encode(),
    "utf-16": COMMENTED.encode("utf-16"),
    "utf-16 without bom": COMMENTED.encode("utf-16-be"),
    "gbk": COMMENTED.encode("gbk"),
    "one line": NET.replace("\n", " ").encode(),
    "other punctuation": NET.replace(" {", ": <").replace("}", ">;").replace('"', "'").encode(),
    "fields for training": NET.replace(
        "num_output: 4", 'num_output: 4 engine: MKL2017 weight_filler { type: "new" gain: 2 }'
    )
    .replace('top: "fc"', 'top: "fc" param { lr_mult: 1 regularizer: L3 } forward_type: FLOAT16')
    .encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_prototxt_as_people_save_it(form, wanted, tmp_path):
    path = save(tmp_path, NET, WEIGHTS)
    path.with_suffix(".prototxt").write_bytes(SAVED_AS[form])
    assert_same(run(path), wanted)


def test_companions(tmp_path):
    path = save(tmp_path, NET, WEIGHTS, prototxt=False)
    assert caffe.companions(b"", path, ModelOptions()) == []
    assert caffe.companions(b"", None, ModelOptions(prototxt=tmp_path / "x")) == [tmp_path / "x"]
    path.with_suffix(".prototxt").touch()
    assert caffe.companions(b"", path, ModelOptions()) == [path.with_suffix(".prototxt")]
