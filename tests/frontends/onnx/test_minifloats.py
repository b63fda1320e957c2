"""bfloat16, and floats of 4 and 8 bits. The oracles are `ml_dtypes` and onnxruntime."""

import numpy as np
import onnx
import pytest
from backend import harness
from frontends.onnx.cases import Data
from frontends.onnx.models import assert_close, check_model, parsed
from onnx import TensorProto, helper, numpy_helper
from quantization.support import imported

import nnkiln
from nnkiln.backend.plan.lanes import has_vector_form
from nnkiln.frontends.onnx.element_types import MINIFLOATS
from nnkiln.ir.elements import Apply, Number, walk

FLOAT8 = "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"
KINDS = "BFLOAT16", "FLOAT4E2M1", *FLOAT8
OPTIONS = {"interpreter": {}, "c": {"target": "avx2"}}


def dtype_of(kind):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))


def with_weights(text, **weights):
    model = parsed(text, 24)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def every_code(kind):
    count = {"BFLOAT16": 1 << 16, "FLOAT4E2M1": 16}.get(kind, 256)
    codes = np.resize(np.arange(count), max(count, 1024)).reshape(4, -1)
    return codes.astype(f"u{dtype_of(kind).itemsize}").view(dtype_of(kind))


@pytest.mark.parametrize("build", [nnkiln.interpret, nnkiln.compile])
def test_every_code_is_decoded(build, tmp_path):
    tables = {kind: every_code(kind) for kind in (*KINDS, "FLOAT8E8M0")}
    for kind in FLOAT8:  # without infinities and NaNs, they decode in fewer steps
        is_finite = np.isfinite(tables[kind].astype(np.float32))
        tables[f"finite_{kind}"] = np.where(is_finite, tables[kind], tables[kind][0, 0])
    nodes = (f"w{x} = Cast<to=1>({x}) y{x} = Gather(w{x}, at)" for x in tables)
    outputs = ", ".join(f"float[] y{x}" for x in tables)
    model = with_weights(f"g (int64[4] at) => ({outputs}) {{ {' '.join(nodes)} }}", **tables)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=build is nnkiln.compile)
    options = OPTIONS["c" if build is nnkiln.compile else "interpreter"]
    got = build(tmp_path / "m.onnx", **options).run({"at": np.arange(4)})
    for name, table in tables.items():
        np.testing.assert_array_equal(got[f"y{name}"], table.astype(np.float32), name)


@pytest.mark.parametrize("format", MINIFLOATS.values())
def test_decoding_takes_only_vector_operations(format):
    steps = walk(format.element(Number(format.dtype, 1)))
    assert all(has_vector_form(step) for step in steps if isinstance(step, Apply))


def test_quantising_and_casting_to_float8(engine):
    nodes, zeros = [], {kind: np.zeros((), dtype_of(kind)) for kind in FLOAT8}
    for kind in FLOAT8:
        code = getattr(TensorProto, kind)
        nodes += [
            f"q{code} = QuantizeLinear(x, s, {kind})",
            f"a{code} = DequantizeLinear(q{code}, s, {kind})",
            f"c{code} = Cast<to={code}, saturate=0>(x) b{code} = Cast<to=1>(c{code})",
        ]
    outputs = ", ".join(f"float[] {x}{getattr(TensorProto, k)}" for x in "ab" for k in FLOAT8)
    text = f"g (float[n] x) => ({outputs}) <float s = {{0.5}}> {{ {' '.join(nodes)} }}"
    # Every number of 5 significant bits, which includes all ties.
    sizes = np.ldexp(np.arange(16, 32)[:, None], np.arange(-25, 14)).ravel()
    x = np.concatenate([sizes, -sizes, [0, np.nan, 1e30]]).astype(np.float32)
    model = with_weights(text, **zeros)
    runner = getattr(nnkiln, "compile" if engine == "c" else "interpret")
    got = runner(model, dims={"n": len(x)}, **OPTIONS[engine]).run({"x": x})
    for kind in FLOAT8:
        code, dtype = getattr(TensorProto, kind), dtype_of(kind)
        largest = np.nanmax(np.nan_to_num(every_code(kind).astype(np.float32), posinf=0))
        saturated = np.clip(2 * x, -largest, largest).astype(dtype).astype(np.float32) / 2
        np.testing.assert_array_equal(got[f"a{code}"], saturated, kind)
        np.testing.assert_array_equal(got[f"b{code}"], x.astype(dtype).astype(np.float32), kind)


@pytest.mark.parametrize("kind", FLOAT8)
def test_dequantised_weights_stay_bytes(kind):
    data = Data()
    model = with_weights(
        """g (float[3, 128] x) => (float[] y) {
            w = DequantizeLinear<axis=0>(codes, scales, zeros) y = Gemm<transB=1>(x, w) }""",
        codes=data(64, 128).astype(dtype_of(kind)),
        scales=data(64),
        zeros=np.zeros(64, dtype_of(kind)),
    )
    assert harness.compiled(imported(model), "avx2").weights_bytes == 64 * 128 + 64 * 4
    engine = "c" if kind == FLOAT8[0] else "interpreter"
    check_model(engine, model, [{"x": data(3, 128)}], **OPTIONS[engine])


def test_bfloat16_arithmetic_is_float32_on_narrow_weights():
    data, dtype = Data(), dtype_of("BFLOAT16")
    x, w, bias = data(3, 128), data(128, 64).astype(dtype), data(64).astype(dtype)
    model = with_weights(
        """g (float[3, 128] x) => (float[] y) <int64[1] shape = {64}> {
            half = Cast<to=16>(x) product = MatMul(half, w) sum = Add(product, bias)
            scaled = Mul(sum, twos) y = Cast<to=1>(scaled) }""",
        w=w,
        bias=bias,
    )
    two = numpy_helper.from_array(np.array([2], dtype))
    model.graph.node.insert(0, helper.make_node("ConstantOfShape", ["shape"], ["twos"], value=two))
    assert harness.compiled(imported(model), "avx2").weights_bytes <= w.nbytes + 2 * 64 * 4
    want = 2 * (x.astype(dtype).astype(np.float32) @ w.astype(np.float32) + bias.astype(np.float32))
    assert_close(nnkiln.compile(model, target="avx2").run({"x": x})["y"], want)


@pytest.mark.parametrize(
    "text, message",
    [
        ("(bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }", "bfloat16, at input 'x'"),
        ("(float[2] x) => (bfloat16[2] y) { y = Cast<to=16>(x) }", "bfloat16, at output 'y'"),
        ("(float[2] x) => (float[2] y) { y = CastLike(x, w) }", "float8e5m2 is not supported here"),
        ("(float[2] x) => (float[2] y) { y = DequantizeLinear(w, x, w) }", "without a zero point"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(with_weights(f"g {text}", w=np.ones(2, dtype_of("FLOAT8E5M2"))))
