"""Small float models, and the ways to write and run them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from frontends.onnx.models import parsed
from onnx import numpy_helper

from nnkiln.driver.options import Options
from nnkiln.formats import onnx_writer as writer
from nnkiln.frontends.onnx.graphs import subgraphs
from nnkiln.passes.order import simplify
from nnkiln.quantization import qdq
from nnkiln.quantization.calibration.data import from_arrays

_PRECISE = {"x64quantprecision": 1, "qdq_matmulnbits_accuracy_level": 1}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def with_weights(text, **weights):
    """A model from ONNX's text syntax. A weight is an array, or the shape of a random one."""
    model = parsed(text, 21)
    for seed, (name, data) in enumerate(weights.items()):
        array = noise(*data, seed=seed) * 0.3 if isinstance(data, tuple) else np.float32(data)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def residual():
    return with_weights(
        """g (float[1,3,12,12] x) => (float[1,5] y) {
            a = Conv<pads=[1,1,1,1]>(x, w1, b1)
            norm = BatchNormalization(a, gamma, beta, mean, variance)
            r = Relu(norm)
            depthwise = Conv<pads=[1,1,1,1], group=8>(r, w2, b2)
            six = Clip(depthwise, low, high)
            sum = Add(r, six)
            positive = Relu(sum)
            most = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(positive)
            pointwise = Conv(most, w3)
            average = GlobalAveragePool(pointwise)
            flat = Flatten(average)
            y = Gemm<transB=1>(flat, w4, b4)
        }""",
        w1=(8, 3, 3, 3),
        b1=(8,),
        w2=(8, 1, 3, 3),
        b2=(8,),
        w3=(6, 8, 1, 1),
        w4=(5, 6),
        b4=(5,),
        gamma=np.linspace(0.5, 2, 8),
        beta=(8,),
        mean=(8,),
        variance=np.ones(8),
        low=0,
        high=6,
    )


def integrator():
    """Its state grows with each frame, so that ranges depend on the length of a sequence."""
    return with_weights(
        """g (float[1,4] x, float[1,4] h) => (float[1,3] y, float[1,4] sum) {
            sum = Add(x, h)
            y = MatMul(sum, w)
        }""",
        w=(4, 3),
    )


def imported(proto, **options):
    request = Options.of(proto, options)
    return request.load()


def rewritten(model):
    written = writer.write(writer.prepare(simplify(model)), {})
    onnx.checker.check_model(written.proto, full_check=True)
    return written


def quantized(proto, arrays, dtype=np.int8, keep_float=(), **options):
    model = imported(proto, **options)
    data, state = from_arrays(arrays, model), options.get("state", {})
    outcome = qdq.quantize(model, data, np.dtype(dtype), keep_float, state, lambda x, _: x)
    onnx.checker.check_model(outcome.written.proto, full_check=True)
    return outcome


def session(proto, optimized_path=None, **settings):
    """With every optimisation, and by default with kernels that neither saturate nor round more."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(optimized_path or "")
    for name, value in (settings or _PRECISE).items():
        options.add_session_config_entry(f"session.{name}", str(value))
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def operators_in(graph):
    inner = (operators_in(body) for node in graph.node for body in subgraphs(node))
    return sum(inner, Counter(node.op_type for node in graph.node))


def relative_error(found, exact):
    return np.linalg.norm(np.subtract(found, exact)) / np.linalg.norm(exact)
