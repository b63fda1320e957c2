"""Integers of 2 and 4 bits."""

import numpy as np
import onnx
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import check_model, parsed, reference
from onnx import TensorProto, helper, numpy_helper

import nnkiln

data = Data()
RANGES = {"INT4": (-8, 8), "UINT4": (0, 16), "INT2": (-2, 2), "UINT2": (0, 4)}


def narrow(name, kind, *shape):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    return numpy_helper.from_array(data.between(*RANGES[kind], *shape).astype(dtype), name)


def quantized_model(kind):
    model = parsed(
        f"""
        g (float[3, 5] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f)
        <float s = {{0.1}}, float[3] rows = {{0.1, 0.2, 0.05}},
         float[3, 2] blocks = {{0.1, 0.2, 0.3, 0.05, 0.15, 0.25}}> {{
            qa = QuantizeLinear(x, s, z)
            a = DequantizeLinear(qa, s, z)
            qb = QuantizeLinear<axis=0>(x, rows, zr)
            b = DequantizeLinear<axis=0>(qb, rows, zr)
            zb = Transpose(zt)
            qc = QuantizeLinear<block_size=4>(x, blocks, zb)
            c = DequantizeLinear<block_size=4>(qc, blocks, zb)
            qd = QuantizeLinear<output_dtype={getattr(TensorProto, kind)}>(x, s)
            d = DequantizeLinear(qd, s)
            t = Transpose(w)
            e = DequantizeLinear<block_size=4>(t, blocks, zb)
            wide = Cast<to=3>(z)
            qf = QuantizeLinear(x, s, wide)
            f = DequantizeLinear(qf, s, wide)
        }}""",
        25,
    )
    tensors = narrow("zr", kind, 3), narrow("zt", kind, 2, 3), narrow("w", kind, 5, 3)
    model.graph.initializer.extend(tensors)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["z"], value=narrow("z", kind)))
    return model


@pytest.mark.parametrize(
    "engine, kind", [("c", "INT4"), *(("interpreter", kind) for kind in RANGES)]
)
def test_quantisation_saturates_to_the_real_type(engine, kind):
    check_model(engine, quantized_model(kind), [{"x": 2 * data(3, 5)}])


@pytest.mark.parametrize("kind", RANGES)
def test_external_data(kind, tmp_path):
    model, feeds = quantized_model(kind), {"x": data(3, 5)}
    wanted = reference(model, feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.testing.assert_equal(dict(nnkiln.interpret(tmp_path / "m.onnx").run(feeds)), wanted)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = CastLike(x, w)",
        "y = Cast<to=22>(x)",
        """y = If(c) <then_branch = t () => (int4[2] p) { p = Identity(w) },
                      else_branch = e () => (int4[2] q) { q = Identity(w) }>""",
        "y = local.F(w)",
    ],
)
def test_refused_where_the_type_would_be_lost(nodes):
    model = parsed(
        f"""g (float[2] x, bool c) => (float[2] out) {{ {nodes} out = Cast<to=1>(y) }}
        <domain: "local", opset_import: ["" : 21]> F (x) => (y) {{ y = Identity(x) }}""",
        21,
    )
    model.graph.initializer.append(narrow("w", "INT4", 2))
    with pytest.raises(nnkiln.NnkilnError, match="element type int4"):
        nnkiln.interpret(model)
