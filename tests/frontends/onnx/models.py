"""Small ONNX models, and their comparison with onnxruntime."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import nnkiln

ENGINES = {"interpreter": nnkiln.interpret, "c": nnkiln.compile}
IR_VERSION = 10


@dataclass
class Const:
    """An operand that is an initialiser; a bare array is an input."""

    data: np.ndarray


def ints(*values):
    return Const(np.array(values, np.int64))


def floats(*values):
    return Const(np.array(values, np.float32))


def scalar(value, dtype=np.float32):
    return Const(np.array(value, dtype))


class Node:
    """One operator, such as `Relu` or `com.microsoft.Gelu`. None is an omitted operand."""

    def __init__(self, op, *operands, outputs=1, **attributes):
        self.op, self.operands, self.outputs = op, operands, outputs
        self.attributes = {name: value for name, value in attributes.items() if value is not None}

    def __repr__(self):
        def brief(x):
            if isinstance(x, Const):
                return x.data.tolist() if x.data.size <= 8 else brief(x.data)
            return None if x is None else f"{x.dtype}{list(x.shape)}"

        return f"{self.op}{[brief(x) for x in self.operands]} {self.attributes}"


def grid(**choices):
    """Every combination of the choices, as keyword arguments."""
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def side_by_side(nodes, opset):
    """One model that holds all the nodes, and its inputs."""
    protos, feeds, weights, outputs = [], {}, [], []
    for number, node in enumerate(nodes):
        names = ["" if x is None else f"x{number}_{at}" for at, x in enumerate(node.operands)]
        for name, x in zip(names, node.operands, strict=True):
            if isinstance(x, Const):
                weights.append(numpy_helper.from_array(x.data, name))
            elif name:
                feeds[name] = x
        results = [f"y{number}_{at}" for at in range(node.outputs)]
        outputs += map(helper.make_empty_tensor_value_info, results)
        domain, _, op = node.op.rpartition(".")
        protos.append(helper.make_node(op, names, results, domain=domain, **node.attributes))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(protos, "nodes", inputs, outputs, weights)
    domains = sorted({proto.domain for proto in protos} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def parsed(text, opset=18):
    """A model from ONNX's text syntax, without its header."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(header + text)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def reference(model, feeds):
    session = session_of(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(got, want, about=""):
    if want.dtype.kind == "f":
        tolerance = 4e-3 if want.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=about, strict=True)
    else:
        np.testing.assert_array_equal(got, want, about, strict=True)


def check_nodes(engine, nodes, opset):
    model, feeds = side_by_side(nodes, opset)
    got = ENGINES[engine](model).run(feeds)
    for name, want in reference(model, feeds).items():
        assert_close(got[name], want, repr(nodes[int(name[1:].partition("_")[0])]))


def check_model(engine, model, samples, **options):
    """Build once, and compare on each sample."""
    runner = ENGINES[engine](model, **options)
    for feeds in samples:
        got, wanted = runner.run(feeds), reference(model, feeds)
        assert list(got) == list(wanted)
        for name, want in wanted.items():
            assert_close(got[name], want, name)
