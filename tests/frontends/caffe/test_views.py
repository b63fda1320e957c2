"""Layers in place on blobs that share their memory, against NumPy arrays that really share it."""

import numpy as np
import pytest
from frontends.caffe.nets import assert_same, input_layer, layer, random, save

import nnkiln

SHAPE = (1, 2, 3, 1)
X = random(SHAPE)
START = input_layer("x", SHAPE) + layer("c", "Dropout", "x", "c")

# A type, its fields, and what it does to an array. Those that do not copy give a view.
UNARY = [
    ("Flatten", "", lambda x: x.reshape(1, -1)),
    ("Reshape", "reshape_param { shape { dim: [1, 3, 2, 1] } }", lambda x: x.reshape(1, 3, 2, 1)),
    ("Split", "", lambda x: x),
    ("Concat", "", lambda x: x),
    ("Slice", "", lambda x: x),
    ("Dropout", "", np.copy),
    ("Tile", "tile_param { tiles: 1 }", np.copy),
]


def random_net(seed):
    """The text of a net that Caffe accepts, and its outputs."""
    rng = np.random.default_rng(seed)
    text, blobs, unread = input_layer("x", SHAPE), {"x": X.copy()}, ["x"]
    for number in range(12):
        name = f"n{number}"
        if number and rng.random() < 0.4:
            top = str(rng.choice(unread))
            text += layer(name, "Power", top, top, f"power_param {{ scale: -2 shift: {number} }}")
            blobs[top][...] = -2 * blobs[top] + number
            unread = [*(other for other in unread if other != top), top]
        else:
            bottom, (type, fields, apply) = str(rng.choice(list(blobs))), UNARY[rng.integers(7)]
            text += layer(name, type, bottom, name, fields)
            blobs[name] = apply(blobs[bottom])
            unread = [*(other for other in unread if other != bottom), name]
    return text, {name: blobs[name] for name in unread}


@pytest.mark.parametrize("seed", range(25))
def test_random_nets(seed, tmp_path):
    text, wanted = random_net(seed)
    assert_same(nnkiln.interpret(save(tmp_path, text)).run({"x": X}), wanted)


@pytest.mark.parametrize(
    ("type", "tops", "fields", "is_view"),
    [
        ("Split", "v spare", "", True),
        ("Permute", "v", "permute_param { order: [0, 1] }", True),
        ("Permute", "v", "permute_param { order: [3, 1, 2, 0] }", False),
    ],
)
@pytest.mark.parametrize("name", ["view", "c_c_0_split"])
def test_which_layers_give_views(name, type, tops, fields, is_view, tmp_path):
    text = START + layer(name, type, "c", tops, fields) + layer("relu", "ReLU", "v", "v")
    text += layer("y", "Eltwise", "c v", "y")
    y = nnkiln.compile(save(tmp_path, text)).run({"x": X})["y"]
    assert np.array_equal(y, (np.maximum(X, 0) if is_view else X) + np.maximum(X, 0))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            layer("f", "Flatten", "c", "f") + layer("r", "ReLU", "c", "c"),
            "'f' shares its memory with 'c', which layer 'r' .* overwrites",
        ),
        (
            layer("f", "Flatten", "c", "f")
            + layer("sum", "Reduction", "f", "f")
            + layer("y", "ReLU", "c", "y"),
            "'sum'.*over the memory of 'c'",
        ),
        (layer("sum", "Eltwise", "c x", "c"), "'sum'.*loses its first bottom"),
        (
            layer("p", "Parameter", "", "p", "parameter_param { shape { dim: [1, 2] } }")
            + layer("f", "Flatten", "p", "f")
            + layer("r", "Sigmoid", "f", "f"),
            "'r'.*each run would change the weights",
        ),
    ],
    ids=["read before", "another size", "Eltwise", "Parameter"],
)
def test_refusals(layers, message, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match=f"(?s){message}.*a name of its own"):
        nnkiln.interpret(save(tmp_path, START + layers))
