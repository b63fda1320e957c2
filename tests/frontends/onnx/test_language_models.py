"""The operators of quantised language models, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.microsoft_cases import int32, ms
from frontends.onnx.models import (
    Const,
    Node,
    assert_close,
    check_model,
    grid,
    parsed,
    reference,
    side_by_side,
)
from onnx import numpy_helper

import nnkiln

OPSET = 23
OPTIONS = {"interpreter": {}, "c": {"target": "avx2"}}
data = Data()


def random_bytes(*shape):
    return Const(data.between(0, 256, *shape, dtype=np.uint8))


def scales(bits, *shape, dtype=np.float32):
    return Const((data(*shape) / 2 ** (bits + 1)).astype(dtype))


def n_bits(bits, block, depth, zero_point=None, groups=None, dtype=np.float32, **more):
    count, columns = -(-depth // block), 9
    zero_points = {
        None: None,
        "packed": random_bytes(columns, -(-count * bits // 8)),
        "float": Const(data(columns, count, dtype=dtype) + 2),
    }
    operands = (
        data(2, 3, depth, dtype=dtype),
        random_bytes(columns, count, block * bits // 8),
        scales(bits, columns, count, dtype=dtype),
        zero_points[zero_point],
        None if groups is None else Const(groups.astype(np.int32)),
        Const(data(columns, dtype=dtype)) if zero_point else None,
    )
    return ms("MatMulNBits", *operands, K=depth, N=columns, bits=bits, block_size=block, **more)


def packed_products():
    yield n_bits(4, 32, 70, "packed", accuracy_level=4)
    yield n_bits(4, 16, 48, "float", data.between(0, 3, 48))
    yield n_bits(4, 16, 48, None, data.random.permutation(48) // 16, accuracy_level=4)
    yield n_bits(4, 32, 64, "float", dtype=np.float16)
    for case in grid(bits=[2, 4, 8], block=[16, 64, 256], zero_point=[None, "packed", "float"]):
        if (case["bits"], case["zero_point"]) != (8, "float"):  # onnxruntime has no kernel
            yield n_bits(depth=3 * case["block"] - 5, **case)
    yield n_bits(4, 32, 64, "float", accuracy_level=4)
    yield n_bits(2, 16, 64, accuracy_level=4)
    yield n_bits(8, 32, 64, accuracy_level=4)


def bnb_products():
    for depth, kind in (64, 1), (13, 0), (48, 0), (64, 0), (40, 1):
        weights = random_bytes(-(-5 * depth // 2)), scales(0, -(-5 * depth // 32))
        sizes = {"K": depth, "N": 5, "block_size": 32}
        yield ms("MatMulBnb4", data(3, depth), *weights, quant_type=kind, **sizes)


def packed_gathers():
    indices = np.array([[0, -1, 2], [1, 100, -100]])
    for case in grid(bits=[4, 2, 8], width=[48, 40], has_zero_point=[True, False]):
        bits = case["bits"]
        zero_point = random_bytes(5, -(-3 * bits // 8)) if case["has_zero_point"] else None
        table = random_bytes(5, case["width"] * bits // 8)
        operands = table, indices, scales(bits, 5, 3), zero_point
        yield ms("GatherBlockQuantized", *operands, bits=bits, block_size=16)


def nibble_gathers():
    for case in grid(gather_axis=[1, 0, -1], quantize_axis=[0, 1, 2], low=[-8, 0]):
        low = case.pop("low")
        dtype, shape = ml_dtypes.int4 if low else ml_dtypes.uint4, [3, 4, 5]
        shape[case["quantize_axis"]] = 20
        table = Const(data.between(low, low + 16, *shape).astype(dtype))
        shape[case["quantize_axis"]] = 2
        zero_point = Const(data.between(low, low + 16, *shape).astype(dtype))
        scale = scales(4, *shape, dtype=np.float16 if low else np.float32)
        operands = table, int32([2, -1]), scale, zero_point if case["gather_axis"] else None
        yield ms("GatherBlockQuantized", *operands, block_size=16, **case)


def float_gathers():
    for dtype in ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz:
        for block, shape in (16, (5, 3)), (0, (5, 1)), (0, (1, 1)):
            operands = Const(data(5, 40).astype(dtype)), int32(4, -2, 5), scales(0, *shape)
            yield ms("GatherBlockQuantized", *operands, block_size=block)


def caches(pairs, dtype=np.float32):
    angles = data(12, pairs)
    return Const(np.cos(angles).astype(dtype)), Const(np.sin(angles).astype(dtype))


def rotations():
    for case in grid(interleaved=[0, 1], rotary_embedding_dim=[4, None]):
        width = case["rotary_embedding_dim"]
        for x in data(2, 3, 16), data(2, 2, 3, 8):
            for positions in data.between(0, 12, 2, 3), np.array([5]):
                operands = x, positions, *caches((width or 8) // 2)
                yield ms("RotaryEmbedding", *operands, num_heads=width and 2, scale=2.0, **case)


def grouped(
    past, tokens, lengths=None, packed=False, pairs=0, more=(), dtype=np.float32, **options
):
    """Six heads of 32 channels, in two groups."""
    lengths = lengths or [past + tokens]
    batch, widths = len(lengths), [320, None, None] if packed else [192, 64, 64]
    operands = (
        *(width and data(batch, tokens, width, dtype=dtype) for width in widths),
        *(data(batch, 2, past, 32, dtype=dtype) for _ in range(2)),
        int32(*lengths) - 1,
        np.array(past + tokens, np.int32),
        *(caches(pairs, dtype) if pairs else (None, None)),
        *more,
    )
    heads = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": int(pairs > 0)}
    return ms("GroupQueryAttention", *operands, outputs=3, **heads, **options)


def grouped_attentions():
    yield grouped(4, 3, packed=True, pairs=8, rotary_interleaved=1, local_window_size=2)
    yield grouped(0, 4, [4, 2], more=(None, data(2, 1, 4, 4), data(6)), softcap=1.5)
    for past, tokens, lengths in (0, 5, [5, 2, 1]), (3, 1, [4, 4]), (2, 4, [6]), (0, 1, [1]):
        batch, sizes = len(lengths), (past, tokens, lengths)
        yield grouped(*sizes, packed=True, pairs=16, scale=0.3)
        yield grouped(*sizes, pairs=8, more=[data.between(0, 7, batch, tokens)])
        yield grouped(*sizes, local_window_size=3, smooth_softmax=1)
        yield grouped(*sizes, more=(None, data(1, 6, tokens, past + tokens)), smooth_softmax=-1)
        yield grouped(*sizes, causal=0)
        yield grouped(*sizes, pairs=16, dtype=np.float16)
    for lowered in -1e30, np.finfo(np.float32).min, -np.inf:  # padding on the left
        yield grouped(0, 3, more=(None, np.tile(np.float32([lowered, lowered, 0]), (1, 1, 3, 1))))
    for tokens in 1, 5:  # the keys of another layer
        node = grouped(5, tokens, [5], pairs=16)
        query, key, value, *past, last, _, cos, sin = node.operands
        node.operands = query, key[:, :0], value[:, :0], *past, last, last + 1, cos, sin
        yield node


def standard_operators():
    past = [data(2, 2, 3, 8) for _ in range(2)]
    projections = [data(2, 4, width) for width in (48, 16, 16)]
    heads = {"q_num_heads": 6, "kv_num_heads": 2}
    yield Node("Attention", *projections, None, *past, outputs=3, is_causal=1, **heads)
    positions = data.between(0, 12, 2, 3)
    yield Node("RotaryEmbedding", data(2, 2, 3, 8), *caches(4), positions)
    yield Node("Attention", data(2, 6, 4, 8), *past, data(4, 3), softcap=2.0)
    partial = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1}
    yield Node("RotaryEmbedding", data(2, 3, 16), *caches(2), positions, **partial)


FAMILIES = [
    *(packed_products, bnb_products, packed_gathers, nibble_gathers, float_gathers),
    *(rotations, grouped_attentions, standard_operators),
]


@pytest.fixture(autouse=True)
def _same_data_in_any_order():
    data.random = np.random.default_rng(0)


def compare(nodes, run):
    model, feeds = side_by_side(nodes, OPSET)
    got = run(model).run(feeds)
    for name, want in reference(model, feeds).items():
        assert_close(got[name], want, repr(nodes[int(name[1:].partition("_")[0])]))


@pytest.mark.parametrize("family", FAMILIES)
def test_interpreted(family):
    compare(list(family()), nnkiln.interpret)


def test_the_first_of_each_family_compiled():
    nodes = [node for family in FAMILIES for node in list(family())[:2]]
    compare(nodes, lambda model: nnkiln.compile(model, target="avx2"))


def decoder():
    """Attention with its lengths taken from a mask, as onnxruntime-genai writes it."""
    model = parsed("""
        g (float[batch, new, 64] x, int64[batch, total] mask,
           float[batch, 1, old, 16] keys, float[batch, 1, old, 16] values)
            => (float[] y, float[] all_keys, float[] all_values) <int64[1] one = {1}> {
            ones = ReduceSum<keepdims=0>(mask, one)
            wide_last = Sub(ones, one)
            last = Cast<to=6>(wide_last)
            wide_total = Shape<start=1>(mask)
            total = Cast<to=6>(wide_total)
            y, all_keys, all_values = com.microsoft.GroupQueryAttention
                <num_heads=2, kv_num_heads=1, do_rotary=1>
                (x, "", "", keys, values, last, total, cos, sin)
        }""")
    for name, cache in zip(("cos", "sin"), caches(8), strict=True):
        model.graph.initializer.append(numpy_helper.from_array(cache.data, name))
    return model


DIMS = {"batch": (1, 2), "new": (1, 8), "old": (0, 8), "total": (1, 16)}


def step(old, new, *masks):
    past = {name: data(len(masks), 1, old, 16) for name in ("keys", "values")}
    return {"x": data(len(masks), new, 64), "mask": np.array(masks), **past}


def test_a_cache_that_grows(engine):
    samples = step(0, 3, [1, 1, 1], [1, 0, 0]), step(3, 1, *[[1] * 4] * 2), step(7, 5, [1] * 12)
    check_model(engine, decoder(), samples, dims=DIMS, **OPTIONS[engine])


@pytest.mark.parametrize(
    "sizes",
    [(2, 1, [1, 1, 0]), (4, 1, [1, 1, 1]), (0, 2, [0, 0]), (8, 5, [1] * 13)],
    ids=["padding in the past", "a past with room", "no token", "beyond the rotary cache"],
)
def test_a_run_stops_where_appending_would_be_wrong(sizes):
    with pytest.raises(nnkiln.NnkilnError):
        nnkiln.interpret(decoder(), dims=DIMS).run(step(*sizes))


def changed(node, at, operand):
    node.operands = *node.operands[:at], operand, *node.operands[at + 1 :]
    return node


@pytest.mark.parametrize(
    "node, message",
    [
        (changed(grouped(8, 1), 6, Const(np.array(3, np.int32))), "buffer of fixed length"),
        (grouped(2, 1, k_quant_type="PER_TENSOR"), "quantised cache"),
        (grouped(2, 1, sliding_window_cache=1), "sliding_window_cache"),
        (grouped(2, 1, more=[None] * 5 + [data(32)] * 2), "16 inputs, which is too many"),
        (changed(n_bits(4, 16, 16), 1, random_bytes(9, 1, 8).data), "'B' is packed ahead of time"),
        (changed(n_bits(4, 16, 16), 2, scales(4, 8)), r"needs the elements of \[9, 1\]"),
        (n_bits(4, 24, 48), "block_size 24"),
        (n_bits(4, 16, 16, weight_prepacked=1), "prepacked"),
        (n_bits(4, 16, 16, groups=np.ones(16)), "g_idx does not give"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(side_by_side([node], OPSET)[0])
