"""Whatever the files hold, the result is a model or an error that gives the place and the cause."""

import contextlib
import re

import pytest
from frontends.caffe.nets import Case, input_layer, layer, message, save
from frontends.caffe.samples import NET, WEIGHTS
from onnx import helper

import nnkiln
from nnkiln.frontends import caffe
from nnkiln.frontends.options import ModelOptions


def refusal(path, **options):
    with pytest.raises(nnkiln.NnkilnError) as caught:
        nnkiln.interpret(path, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("kernel_size: 3 }", "kernel_size: 3 hole: 2 }", "the field 'hole' on line 3"),
        ('top: "fc" i', 'top: "fc" fork_param { a { b: [1] } } i', "field 'fork_param' on line 6"),
        ('layer { name: "relu"', 'layr { name: "relu"', "the field 'layr' on line 4"),
        ("pool: AVE", "pool: AVERAGE", "line 5: .*no value named AVERAGE"),
        ("num_output: 5", "num_output: five", "line 6: .*five"),
        ("stride: 2", "stride: -2", "line 5: .*-2"),
        ('"drop"', "“drop”", "line 7: "),
        ('top: "prob"  }', 'top: "prob"', 'line 8: Expected "}"'),
        ("input_dim: 2 ", "", "3 input_dim for 1 input"),
        ('bottom: "pool"', 'bottom: "poll"', r"'fc' \(InnerProduct, line 6\): it reads 'poll'"),
        ('name: "fc"', 'name: "fc2"', "'fc2'.*no weights for a layer of this name"),
        ("num_output: 5", "num_output: 6", r"'fc'.*shape \[5, 16\], not \[6, 16\]"),
        ("num_output: 5", "num_output: 5 transpose: true", r"shape \[5, 16\], not \[16, 5\]"),
        ("num_output: 5", "num_output: 5 bias_term: false", "uses 1 of its 2 blobs"),
        ("num_output: 5", "", "needs 'num_output' in its inner_product_param"),
        ('layer { name: "drop" type: "Dropout"', "layers { type: DROPOUT", "mixes 'layer' with"),
        (NET, "# nothing", "defines no layers"),
        (NET, 'net: "train.prototxt"\nbase_lr: 0.1', "the field 'net' on line 1"),
        (NET, "a {" * 5000, "not the text of a network"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_prototxt(old, new, expected, tmp_path):
    assert old in NET
    path = save(tmp_path, NET, WEIGHTS)
    path.with_suffix(".prototxt").write_text(NET.replace(old, new), encoding="utf-8")
    assert re.search(f"net.prototxt: .*{expected}", refusal(path))


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Case("Pooling", "pool: STOCHASTIC kernel_size: 2"), "STOCHASTIC"),
        (Case("Pooling", "kernel_size: 2", tops=3), r"gives 2 top\(s\), not 3"),
        (Case("Pooling", "stride: 2"), "no kernel size"),
        (Case("Pooling", "kernel_size: 2 kernel_h: 2"), "both whole and as kernel_h"),
        (Case("Pooling", "kernel_size: 2 stride_h: 2"), r"stride \[2, 0\] has to be positive"),
        (Case("Pooling", "kernel_size: 2 pad: 2"), "less than its kernel"),
        (Case("Pooling", "kernel_size: 8"), "leaves nothing"),
        (Case("Convolution", "num_output: 4 kernel_size: 1 group: 4"), "do not make 4 groups"),
        (Case("ReLU", bottoms=((1,), (1,))), "cannot take 2 bottom"),
        (Case("ReLU6", "negative_slope: 0.5"), "'negative_slope' in relu_param is not supported"),
        (Case("Scale", "", ((2, 3), (2,))), "size 2 is not 3"),
        (Case("Eltwise", "coeff: 1", ((1,), (1,))), "1 coeff for 2 bottoms"),
        (Case("Slice", "slice_point: 4 slice_point: 2", tops=3), "does not rise"),
        (Case("Slice", tops=4), "size 6 is not 4"),
        (Case("Crop", "offset: 2", ((1, 1, 4, 4), (1, 1, 3, 3))), "exceeds axis 2"),
        (Case("Reshape", "shape { dim: 5 dim: -1 }"), "cannot be reshaped"),
        (Case("Softmax", "axis: 4"), "axis 4 does not fit"),
        (Case("LRN", "local_size: 4"), "has to be odd"),
        (Case("ArgMax", "top_k: 7 axis: 1"), "there are 6 values"),
        (Case("Interp", "zoom_factor: 2 height: 3 width: 3"), "just one of"),
        (Case("Interp", "height: 3 width: 2147483647"), "is too large"),
    ],
    ids=str,
)
def test_a_faulty_layer(case, expected, tmp_path):
    found = refusal(save(tmp_path, *case.parts("y")[:2]))
    assert re.search(rf"layer 'y' \({case.type}, line \d\): .*{expected}", found)


def test_every_unsupported_type_is_named_at_once(tmp_path):
    text = (
        input_layer("x", (1,))
        + layer("a", "Python", "x", "a", 'python_param { module: "m" }')
        + layer("b", "Correlation", "a", "b")
        + layer("c", "Python", "b", "c")
    )
    found = refusal(save(tmp_path, text))
    assert "not supported: 'Python', 'Correlation'" in found
    assert "2 of 'Python', first layer 'a' (Python, line 2)" in found


@pytest.mark.parametrize(
    ("section", "extra", "expected"),
    [
        ("pooling_param", b"\x70\x01", "field number 14 of pooling_param"),
        ("pooling_param", b"\x08\x07", "field number 1 of pooling_param"),
        ("pooling_param", b"\x68\x00", "round_mode in Caffe, and its opposite in some forks"),
        (None, b"\xaa\x09\x00", "field number 149"),
        (None, b"\xa2\x09\x00", "what clip_param means here"),
    ],
)
def test_a_forks_field_in_a_caffemodel_needs_the_prototxt(section, extra, expected, tmp_path):
    path, net = save(tmp_path, NET), message(NET, WEIGHTS)
    (getattr(net.layer[2], section) if section else net.layer[2]).MergeFromString(extra)
    path.write_bytes(net.SerializeToString())
    assert [port.name for port in nnkiln.interpret(path).outputs] == ["prob"]
    path.with_suffix(".prototxt").unlink()
    assert re.search(f"layer 'pool'.*{expected}", refusal(path))


def test_a_data_layer_asks_for_a_shape(tmp_path):
    text = layer("feed", "Data", "", "data label") + layer("y", "ReLU", "data", "y")
    assert "--input-shape data=" in refusal(save(tmp_path, text))


def test_a_missing_prototxt(tmp_path):
    assert "cannot read" in refusal(save(tmp_path, NET, WEIGHTS), prototxt=tmp_path / "absent")


def test_a_truncated_caffemodel_is_told_as_such(tmp_path):
    path = save(tmp_path, NET, WEIGHTS)
    path = path.rename(path.with_suffix(".bin"))
    path.write_bytes(path.read_bytes()[:200])
    assert "cut short or damaged" in refusal(path)


def test_other_files_are_not_recognised():
    model = helper.make_model(helper.make_graph([], "g", [], []), producer_name="pytorch")
    for data in (b"", NET.encode(), model.SerializeToString(), b"\x1c\0\0\0TFL3"):
        assert not caffe.recognizes(data)


def load_or_refuse(data, prototxt=None):
    caffe.recognizes(data)
    with contextlib.suppress(nnkiln.NnkilnError):
        return caffe.load(data, None, ModelOptions(prototxt=prototxt))


def test_no_truncation_of_the_weights_loads(tmp_path):
    path = save(tmp_path, NET, WEIGHTS)
    data = path.read_bytes()
    end = data.index(WEIGHTS["fc"][1][-1].tobytes())
    for length in range(0, end, 3):
        assert load_or_refuse(data[:length], path.with_suffix(".prototxt")) is None
