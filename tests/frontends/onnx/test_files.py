"""How models are stored, and what is said of bad ones."""

import numpy as np
import onnx
import pytest
from frontends.onnx.models import parsed
from onnx import helper, numpy_helper

import nnkiln
from nnkiln.frontends import onnx as frontend
from nnkiln.frontends.options import ModelOptions

X = np.float32([1, 2, 3])


def refusal(model, **options):
    with pytest.raises(nnkiln.NnkilnError) as caught:
        nnkiln.interpret(model, **options)
    return str(caught.value)


def scaling():
    model = parsed("g (float[3] x) => (float[3] y) { y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([2, 3, 4]), "w"))
    return model


def scaled(model, **options):
    return nnkiln.interpret(model, **options).run({"x": X})["y"].tolist()


def save_external(folder, location, **entries):
    """A model whose weight is said to be at `location`; the caller puts the file there."""
    model = scaling()
    (w,) = model.graph.initializer
    w.ClearField("raw_data")
    w.data_location = w.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        w.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(scaling(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert scaled(path) == [2, 6, 12]
    assert frontend.companions(path.read_bytes(), path, ModelOptions()) == [tmp_path / "w.bin"]
    unloaded = onnx.load(path, load_external_data=False)
    assert "pass the model's path" in refusal(unloaded)


def test_external_data_in_a_cache_of_links(tmp_path):
    blob = save_external(tmp_path / "blobs", "w.bin", offset=4)
    np.float32([0, 5, 6, 7]).tofile(blob.with_name("hash"))
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "w.bin").symlink_to(blob.with_name("hash"))
    assert scaled(snapshot / "model.onnx") == [5, 12, 21]


@pytest.mark.parametrize("location", ["../other.bin", "{other}", "link.bin"])
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    X.tofile(other := tmp_path / "other.bin")
    path = save_external(tmp_path / "inner", location.format(other=other))
    path.with_name("link.bin").symlink_to(other)
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    "location, entries, message",
    [
        ("gone.bin", {}, "'gone.bin', which is missing"),
        ("w.bin", {"offset": 4}, "bytes 4..16 of 'w.bin', which has 12"),
        ("w.bin", {"length": 8}, "has 8 bytes, but needs 12"),
        ("w.bin", {"offset": "x"}, "does not fit its type"),
        ("", {}, "not a file's name"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, message):
    X.tofile(tmp_path / "w.bin")
    assert message in refusal(save_external(tmp_path, location, **entries))


def test_an_initialiser_listed_as_an_input_is_a_weight_that_can_be_replaced():
    model = scaling()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3]))
    assert scaled(model) == [2, 6, 12]
    assert scaled(model, constants={"w": [1, 0, 1]}) == [1, 0, 3]


def test_sparse_initialiser():
    model = parsed("g (float[3] x) => (float[3] y) { y = Mul(x, w) }")
    values, indices = (
        numpy_helper.from_array(np.float32([5]), "w"),
        numpy_helper.from_array(np.array([1])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert scaled(model) == [0, 10, 0]


def test_nodes_may_be_unsorted_and_unused_ones_may_be_anything():
    model = parsed("g (float[3] x) => (float[3] y) { y = Neg(t) u = local.Mine(x) t = Add(x, x) }")
    assert scaled(model) == [-2, -4, -6]


def test_all_that_is_unsupported_is_listed_at_once():
    message = refusal(
        parsed("""
        g (float[3] x, bool c, string[1] words, seq(float[3]) list) => (float[3] y, string[1] t) {
            t = StringNormalizer(words)
            a = com.example.Fancy(x)
            b = com.example.Fancy(a)
            d = If(c) <
                then_branch = t () => (float[3] p) { p = ConcatFromSequence<axis=0>(list) },
                else_branch = e () => (float[3] q) { q = local.F(b) }>
            h = Cast<to=14>(d)
            y = Relu<shiny=1>(h)
        }
        <domain: "local", opset_import: ["" : 18]>
        F (x) => (y) { y = OptionalGetElement(o) o = Optional(x) }""")
    )
    for part in [
        "com.example.Fancy (a custom operator), at node 'a' and 1 more",
        "StringNormalizer (strings are not supported)",
        "Optional (optional values are not supported)",
        "element type string, at input 'words'",
        "element type complex64, at node 'h'",
        "an input of sequence type, at input 'list'",
        "attribute 'shiny' of Relu",
    ]:
        assert part in message


@pytest.mark.parametrize(
    "nodes, opset, message",
    [
        ("y = Add(x, x)", 6, "Add (in its form before opset 7"),
        ("y = Add(x, x)", 999, "upgrade onnx"),
        ("y = Gelu(x)", 18, "opset 18 has no such operator"),
        ("y = Add(x, z)", 18, "node 'y' (Add): nothing in the model defines the tensor 'z'"),
        ("y = Add(x, z) z = Neg(y)", 18, "depends on its own output"),
        ("y = Add(x)", 18, "it has 1 inputs"),
        ('y = Add(x, "")', 18, "omitted"),
        ("y = Concat(x, x)", 18, "attribute 'axis' is missing"),
        ("y = Softmax<axis=0.5>(x)", 18, "attribute 'axis' has the wrong type"),
        ("y = Softmax<axis=2>(x)", 18, "axis 2 does not fit f32[3]"),
        ('y = Pad<mode="mirror">(x, pads)', 18, "--constant pads="),
        ("y = Reshape(x, pads)", 18, "the data decides the shape"),
        ('y = Gelu<approximate="fast">(x)', 20, "approximate 'fast' is not supported"),
        ("z, y = Relu(x)", 18, "it has 2 outputs, but gives 1"),
    ],
)
def test_bad_nodes(nodes, opset, message):
    assert message in refusal(
        parsed(f"g (float[3] x, int64[2] pads) => (float[] y) {{ {nodes} }}", opset)
    )


def test_a_function_that_calls_itself():
    model = parsed("""
        g (float[3] x) => (float[3] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local" : 1]>
        F (x) => (y) { y = local.F(x) }""")
    assert "nest more than" in refusal(model)


def test_every_truncation_is_refused(tmp_path):
    model = scaling()
    del model.opset_import[1:]
    data, path = model.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        assert "cut.onnx" in refusal(path)


def test_the_list_of_operators():
    notes = frontend.supported()
    assert notes["Conv"] == "opset 7 on"
    assert notes["Attention"] == "opset 23 on"
    assert notes["TfIdfVectorizer"] == "opset 9 on; integers only"
    assert not {"Optional", "StringConcat"} & notes.keys()
