"""Weights of 2 and 4 bits keep their bits in the parameter file, however the model spells them."""

import numpy as np
import pytest
from backend import harness
from frontends.onnx.models import parsed, reference
from onnx import TensorProto, helper, numpy_helper
from passes.cases import weights
from quantization.support import imported

from nnkiln.ir import ops
from nnkiln.ir.types import F16, F32, I8, I32, U8
from nnkiln.ir.values import constant, matmul

ROWS, DEPTH = 48, 256
READERS = {
    "MatMul": "y = MatMul(x, w)",
    "Gemm": "y = Gemm<transB=1>(x, w)",
    "Gather": "y = Gather(w, at)",
}


def dequantizing(kind, scope, has_zero_point, is_transposed=False, depth=DEPTH, scales=F32):
    """The node that makes `w`, its constants, and their bytes in a file."""
    rng, bits = np.random.default_rng(0), int(kind[-1])
    low = 0 if kind.startswith("U") else -(1 << bits - 1)
    shape = {"tensor": (), "channel": (ROWS,), "block": (ROWS, -(-depth // 32))}[scope]
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    arrays = {
        "codes": rng.integers(low, low + (1 << bits), (ROWS, depth)).astype(dtype),
        "scale": np.array(rng.uniform(0.5, 1, shape) / (1 << bits), scales),
    }
    if has_zero_point:
        arrays["zero"] = np.array(rng.integers(low, low + (1 << bits), shape)).astype(dtype)
    axis = (scope == "block") ^ is_transposed
    block = ", block_size=32" * (scope == "block")
    node = f"w = DequantizeLinear<axis={axis:d}{block}>({', '.join(arrays)})"
    tensors = [numpy_helper.from_array(x.T if is_transposed else x, n) for n, x in arrays.items()]
    return node, tensors, sum(len(tensor.raw_data) for tensor in tensors)


def model_of(nodes, tensors, depth=DEPTH, dtype=F32):
    type = "float16" if dtype == F16 else "float"
    inputs = f"{type}[3, {depth}] x, int64[2, 2] at, bool flag"
    proto = parsed(f"g ({inputs}) => ({type}[] y) {{ {nodes} }}", 25)
    proto.graph.initializer.extend(tensors)
    x = np.random.default_rng(1).normal(size=(3, depth)).astype(dtype)
    return proto, {"x": x, "at": np.array([[0, -1], [7, 7]]), "flag": np.array(True)}


def encodings(program):
    nodes = program.model.graph.nodes
    return [node.op.encoding for node in nodes if hasattr(node.op, "encoding")]


def check(proto, feeds, size, run=None, tolerance=1e-5):
    program, runs = harness.compiled(imported(proto), "avx2"), [list(feeds.values())]
    assert program.weights_bytes <= 1.1 * size
    found = run(program, runs) if run else harness.interpreted(program.model, runs)
    assert harness.differences(found, [reference(proto, feeds)], tolerance) == {}
    return program


@pytest.mark.parametrize("scope", ["tensor", "channel", "block"])
@pytest.mark.parametrize(
    ("reader", "kind", "has_zero_point"),
    [
        ("MatMul", "INT4", False),
        ("MatMul", "UINT2", True),
        ("Gemm", "UINT4", True),
        ("Gemm", "INT8", True),
        ("Gather", "INT2", False),
        ("Gather", "INT4", True),
    ],
)
def test_the_parameters_are_as_large_as_in_the_model(reader, kind, has_zero_point, scope):
    node, tensors, size = dequantizing(kind, scope, has_zero_point, reader == "MatMul")
    (encoding,) = encodings(check(*model_of(f"{node} {READERS[reader]}", tensors), size))
    assert isinstance(encoding, ops.Blocks) == (kind != "INT8" or scope == "block")


@pytest.mark.parametrize(("reader", "scope"), [("MatMul", "block"), ("Gather", "channel")])
def test_compiled_with_a_last_block_that_is_not_full(reader, scope):
    node, tensors, size = dequantizing("UINT4", scope, True, reader == "MatMul", 250)
    check(*model_of(f"{node} {READERS[reader]}", tensors, 250), size, harness.executed)


def test_float16_scales_stay_float16():
    node, tensors, size = dequantizing("INT4", "block", False, True, scales=F16)
    check(*model_of(f"{node} {READERS['MatMul']}", tensors, dtype=F16), size, tolerance=4e-3)


def test_floats_of_4_bits():
    rng, dtype = np.random.default_rng(0), helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT4E2M1)
    codes = rng.integers(16, size=(ROWS, DEPTH), dtype=U8).view(dtype)
    powers = rng.integers(120, 130, (ROWS, DEPTH // 32), U8)
    scale = powers.view(helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E8M0))
    tensors = numpy_helper.from_array(codes, "codes"), numpy_helper.from_array(scale, "scale")
    node = "w = DequantizeLinear<block_size=32, output_dtype=1>(codes, scale)"
    proto, feeds = model_of(f"{node} {READERS['Gemm']}", tensors)
    program = harness.compiled(imported(proto), "avx2")
    assert program.weights_bytes < 0.6 * codes.size
    y = feeds["x"] @ (codes.astype(F32) * scale.astype(F32).repeat(32, 1)).T
    found = harness.interpreted(program.model, [list(feeds.values())])
    assert harness.differences(found, [{"y": y}], 1e-5) == {}


@pytest.mark.parametrize("is_inside", [False, True])
def test_weights_in_two_branches_are_stored_once(is_inside):
    node, tensors, size = dequantizing("INT4", "block", True, True)
    first, second = (node.replace("w =", f"w{n} =") if is_inside else "" for n in (1, 2))
    w1, w2 = ("w1", "w2") if is_inside else "ww"
    nodes = f"""{"" if is_inside else node} y = If(flag) <
        then_branch = a () => (float[] p) {{ {first} p = MatMul(x, {w1}) }},
        else_branch = b () => (float[] q) {{ {second} n = Relu(x) q = MatMul(n, {w2}) }}>"""
    check(*model_of(nodes, tensors), size)


@pytest.mark.parametrize(
    ("depth", "target", "choices", "is_packed"),
    [
        (256, "avx2", {}, True),
        (256, "avx2", {"optimize": "speed"}, False),
        (256, "cortex-m4", {}, False),
        (8192, "avx2", {}, False),  # float32 might not hold its sums
    ],
)
def test_an_integer_product(depth, target, choices, is_packed):
    w = weights(depth, 16, dtype=I8).op.data % 16 - 8
    model = harness.model_of(lambda x: [matmul(x, constant(w), I32)], (U8, (2, depth)))
    program = harness.compiled(model, target, **choices)
    assert (program.weights_bytes < 0.6 * w.size) == is_packed
    runs = [[np.random.default_rng(0).integers(256, size=(2, depth), dtype=U8)]]
    np.testing.assert_equal(*(harness.interpreted(x, runs) for x in (model, program.model)))
