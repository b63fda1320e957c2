"""Weights that layers share or that fillers make, and the names by which they are matched."""

import numpy as np
import pytest
from frontends.caffe.nets import assert_same, input_layer, layer, message, random, save

import nnkiln

pytestmark = pytest.mark.filterwarnings("ignore::nnkiln.NnkilnWarning")

X, V, W = random((1, 3)), random((3, 3), 1), random((3, 3), 2)
IMAGE = random((1, 2, 3, 3))
SHARED = 'param { name: "w" lr_mult: 1 }'


def product(name, bottom, extra=SHARED, fields="", outputs=3):
    section = f"inner_product_param {{ num_output: {outputs} bias_term: false {fields} }}"
    return layer(name, "InnerProduct", bottom, name, extra + section)


def run(folder, layers, saved=None, x=X):
    """`saved` has the caffemodel's layers in its order, each with its one blob."""
    saved = {"other": V} if saved is None else saved
    listed = "".join(layer(name, "Saved", "", "") for name in saved)
    path = save(folder, listed, {name: [blob] for name, blob in saved.items()})
    path.with_suffix(".prototxt").write_text(input_layer("x", x.shape) + layers)
    return nnkiln.interpret(path).run({"x": x})


@pytest.mark.parametrize(
    "saved", [{"a": V, "y": W}, {"y": V, "a": W}, {"a": W}, {"y": W}], ids=" ".join
)
def test_the_copy_that_is_loaded_last_serves_all(saved, tmp_path):
    assert_same(run(tmp_path, product("a", "x") + product("y", "a"), saved), {"y": X @ W.T @ W.T})


def test_a_layer_of_another_phase_shares_nothing(tmp_path):
    layers = product("y", "x") + product("t", "x", SHARED + "include { phase: TRAIN }")
    assert_same(run(tmp_path, layers, {"y": V, "t": W}), {"y": X @ V.T})


def test_old_layers_share_too(tmp_path):
    text = 'input: "x" input_shape { dim: [1, 3] }' + "".join(
        f'layers {{ name: "{top}" type: INNER_PRODUCT bottom: "{bottom}" top: "{top}" param: "w" '
        "inner_product_param { num_output: 3 bias_term: false } }"
        for bottom, top in ("xa", "ay")
    )
    path = save(tmp_path, text, {"a": [V], "y": [W]}, prototxt=False)
    assert_same(nnkiln.interpret(path).run({"x": X}), {"y": X @ W.T @ W.T})


def test_only_a_permissive_layer_may_see_another_shape(tmp_path):
    w, first = V[:2], product("a", "x", outputs=2)
    second = product("y", "a", 'param { name: "w" share_mode: PERMISSIVE }')
    assert_same(run(tmp_path, first + second, {"a": w}), {"y": X @ w.T @ w.reshape(3, 2).T})
    with pytest.raises(nnkiln.NnkilnError, match=r"'y'.*\[2, 3\], not \[3, 2\]"):
        run(tmp_path, first + product("y", "a"), {"a": w})


def test_the_first_layer_fills_what_is_shared(tmp_path):
    layers = product("a", "x", fields="weight_filler { value: 2 }")
    layers += product("y", "a", fields='weight_filler { type: "xavier" }')
    assert_same(run(tmp_path, layers), {"y": np.full((1, 3), 12 * X.sum())})


@pytest.mark.parametrize(
    ("type", "section", "expected"),
    [
        ("Scale", "scale_param { bias_term: true }", IMAGE),
        ("Scale", "scale_param { filler {} bias_term: true bias_filler { value: 3 } }", 3),
        ("Bias", "", IMAGE),
        ("Bias", 'bias_param { filler { type: "constant" value: -1 } }', IMAGE - 1),
        ("PReLU", "", np.maximum(IMAGE, IMAGE / 4)),
        ("PReLU", "prelu_param { channel_shared: true filler { value: -1 } }", abs(IMAGE)),
        ("Normalize", "", IMAGE / np.linalg.norm(IMAGE)),
        (
            "Convolution",
            "convolution_param { num_output: 2 kernel_size: 1 weight_filler { value: 0.5 } "
            "bias_filler { value: 1 } }",
            IMAGE.mean(1) + 1,
        ),
        (
            "BatchNorm",
            "batch_norm_param { use_global_stats: false eps: 0 }",
            (IMAGE - IMAGE.mean((2, 3), keepdims=True)) / IMAGE.std((2, 3), keepdims=True),
        ),
    ],
    ids=lambda item: item[:12] if isinstance(item, str) else "",
)
def test_a_layer_that_is_not_saved_is_filled(type, section, expected, tmp_path):
    with pytest.warns(nnkiln.NnkilnWarning, match="'y'.* is not in the caffemodel") as warned:
        found = run(tmp_path, layer("y", type, "x", "y", section), x=IMAGE)
    assert len(warned) == 1
    assert_same(found, {"y": np.broadcast_to(expected, IMAGE.shape)})


@pytest.mark.parametrize("tent", [[1], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]], ids=len)
def test_a_bilinear_filler(tent, tmp_path):
    fields = f'num_output: 2 group: 2 kernel_size: {len(tent)} weight_filler {{ type: "bilinear" }}'
    layers = layer("y", "Deconvolution", "x", "y", f"convolution_param {{ {fields} }}")
    x = IMAGE[:, :, :1, :1]
    assert_same(run(tmp_path, layers, x=x), {"y": x * np.outer(tent, tent)})


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (product("y", "x", fields='weight_filler { type: "msra" }'), "filler 'msra' is random"),
        (product("y", "x", fields='weight_filler { type: "bilinear" }'), "square 2-D filters"),
        (product("y", "x"), "no weights for a layer of this name"),
        (layer("y", "BatchNorm", "x", "y"), "no weights for a layer of this name"),
        (product("y", "x", fields="weight_filler {}", outputs=2**29), "bytes of constants"),
    ],
    ids=["random", "bilinear", "no filler", "no statistics", "huge"],
)
def test_refusals(layers, expected, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match=f"layer 'y'.*{expected}"):
        run(tmp_path, layers)


@pytest.mark.parametrize("spelling", ["bytes", "escapes", "no prototxt"])
def test_names_that_differ_only_in_bytes_that_are_not_utf8(spelling, tmp_path):
    text = input_layer("x", X.shape)
    for name in (r"\344", r"\366"):
        text += product(name, "x", f'param {{ name: "{name}" }}')
    net = message(text)
    for entry, w in zip(net.layer[1:], (V, W), strict=True):
        entry.blobs.add(data=w.ravel().tolist()).shape.dim.extend(w.shape)
    path = tmp_path / "net.caffemodel"
    if spelling != "no prototxt":
        raw = text.replace(r"\344", "\xe4").replace(r"\366", "\xf6")
        path.with_suffix(".prototxt").write_text(raw if spelling == "bytes" else text, "latin-1")
        net.layer.reverse()
    path.write_bytes(net.SerializeToString())
    assert_same(nnkiln.compile(path).run({"x": X}), {r"\xe4": X @ V.T, r"\xf6": X @ W.T})
