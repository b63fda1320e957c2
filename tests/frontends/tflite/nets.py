"""Builds TFLite files, and compares nnkiln with the runtimes' reference kernels on them.

A net holds many unrelated operators, each with inputs of its own, so that one build checks all.
"""

import zlib
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime as micro

import nnkiln

F32, I8, U8, I16, I32, I64, BOOL = map(np.dtype, ["f4", "i1", "u1", "i2", "i4", "i8", "?"])
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
RUNS = 3


@dataclass
class Tensor:
    index: int
    table: schema.TensorT
    dtype: np.dtype
    scale: object = None
    zero_point: object = 0

    @property
    def shape(self):
        return tuple(self.table.shape)

    @property
    def encoding(self):
        return {"dtype": self.dtype, "scale": self.scale, "zero_point": self.zero_point}


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


@dataclass
class Net:
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    model: schema.ModelT = field(default_factory=schema.ModelT)
    feeds: list = field(default_factory=list)
    """For each input, its array in each run."""

    def __post_init__(self):
        if not self.model.subgraphs:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.subgraphs, self.model.operatorCodes = [], []
        self.number, self.graph = len(self.model.subgraphs), schema.SubGraphT()
        self.graph.tensors, self.graph.inputs = [], []
        self.graph.operators, self.graph.outputs = [], []
        self.model.subgraphs.append(self.graph)

    @classmethod
    def of(cls, fill, seed):
        net = cls(np.random.default_rng(zlib.crc32(seed.encode())))
        fill(net)
        return net

    def subgraph(self):
        return Net(self.rng, self.model)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, most=6, least=1):
        return tuple(self.rng.integers(least, most + 1, count).tolist())

    def random(self, shape, dtype=F32, low=None, high=None):
        """Floats around 0, or integers over the type's range up to 16 bits."""
        if dtype.kind == "f":
            normal = low is None
            data = self.rng.normal(0, 1, shape) if normal else self.rng.uniform(low, high, shape)
            return np.asarray(data, dtype)
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        if low is None:
            low, high = max(np.iinfo(dtype).min, -(2**15)), min(np.iinfo(dtype).max, 2**15 - 1)
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True), dtype)

    def tensor(self, shape=(), dtype=F32, scale=None, zero_point=0, axis=0, name=None):
        table, index = schema.TensorT(), len(self.graph.tensors)
        table.shape, table.name = list(shape), f"t{index}" if name is None else name
        table.type = getattr(schema.TensorType, dtype.name.upper())
        if scale is not None:
            table.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale = np.atleast_1d(scale).astype(F32)
            quantization.zeroPoint = np.full(np.size(scale), zero_point, I64)
            quantization.quantizedDimension = axis
        self.graph.tensors.append(table)
        return Tensor(index, table, dtype, scale, zero_point)

    def input(self, shape, dtype=F32, low=None, high=None, data=None, **encoding):
        tensor = self.tensor(shape, dtype, **encoding)
        self.graph.inputs.append(tensor.index)
        runs = [self.random(shape, dtype, low, high) for _ in range(RUNS)]
        self.feeds.append(runs if data is None else [np.asarray(data, dtype)] * RUNS)
        return tensor

    def constant(self, data, dtype=None, **encoding):
        """Python's numbers become int32 or float32."""
        if not isinstance(data, np.ndarray):
            data = np.asarray(data)
            data = data.astype(dtype or (F32 if data.dtype.kind == "f" and data.size else I32))
        tensor, buffer = self.tensor(data.shape, data.dtype, **encoding), schema.BufferT()
        buffer.data = np.frombuffer(data.tobytes(), U8)
        tensor.table.buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return tensor

    def weights(self, *shape, spread=1.0):
        return self.constant(self.random(shape) * np.float32(spread))

    def variable(self, shape, **encoding):
        tensor = self.tensor(shape, **encoding)
        tensor.table.isVariable = True
        return tensor

    def op(self, name, inputs, table=None, *, outputs=None, shown=True, between=(), **encoding):
        """An operator, whose output is like its first input unless `encoding` says otherwise."""
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        if single := outputs is None:
            outputs = [self.tensor(**(inputs[0].encoding if inputs else {}) | encoding)]
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if x is None else x.index for x in inputs]
        operator.outputs = [y.index for y in outputs]
        operator.intermediates = [x.index for x in between]
        kind = type(table).__name__[:-1]
        if isinstance(table, bytes):
            operator.customOptions, table = list(table), None
        elif hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = table
        elif table:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            operator.builtinOptions2 = table
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        about = " ".join(f"{x.dtype}{list(x.shape)}" for x in inputs[:3] if x)
        for y in outputs:
            y.table.name = f"{y.table.name} {name} {about} {vars(table) if table else ''}"
        self.graph.outputs += operator.outputs if shown else []
        return outputs[0] if single else outputs

    def bytes(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def resource(self, name):
        table = options("VarHandle", container="", sharedName=name)
        handle = self.op("VAR_HANDLE", [], table, shown=False)
        handle.table.type = schema.TensorType.RESOURCE
        return handle

    def keep_only(self, outputs):
        """Drop the operators that these outputs do not need. Gives the tensors still in use."""
        needed, kept = set(outputs), []
        for operator in reversed(self.graph.operators):
            if needed & set(operator.outputs) or not operator.outputs:
                kept.insert(0, operator)
                needed |= {*operator.inputs, *operator.outputs, *operator.intermediates}
        self.graph.operators, self.graph.outputs = kept, list(outputs)
        return needed - {-1}

    def give(self, *outputs):
        self.graph.outputs = [y.index for y in outputs]
        return self.number

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.bytes())
        return path

    def run(self, runner):
        """The outputs of consecutive runs."""
        names = [port.name for port in runner.inputs]
        return [list(runner.run(dict(zip(names, x, strict=True))).values()) for x in self.runs()]

    def runs(self):
        return [[feed[run] for feed in self.feeds] for run in range(RUNS)]


def litert(net, kernels=OpResolverType.BUILTIN_REF):
    """The outputs of consecutive runs. The net learns its outputs' shapes from them."""
    interpreter = Interpreter(model_content=net.bytes(), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    results = []
    for inputs in net.runs():
        for index, array in zip(net.graph.inputs, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(index) for index in net.graph.outputs])
    for index, array in zip(net.graph.outputs, results[0], strict=True):
        net.graph.tensors[index].shape = list(array.shape)
    return results


def tflite_micro(net):
    """It works out no shapes, so LiteRT does that where the net has none."""
    if not all(net.graph.tensors[index].shape for index in net.graph.outputs):
        litert(net)
    interpreter = micro.Interpreter.from_bytes(net.bytes(), arena_size=2**24)
    results = []
    for inputs in net.runs():
        for position, array in enumerate(inputs):
            interpreter.set_input(array, position)
        interpreter.invoke()
        results.append([interpreter.get_output(at).copy() for at in range(len(net.graph.outputs))])
    return results


ORACLES = {"litert": litert, "tflite-micro": tflite_micro}


def differences(net, folder, engine="interpret", rounding="litert"):
    """The outputs that differ from the runtime's. Integers have to be equal."""
    wanted = ORACLES[rounding](net)
    runner = getattr(nnkiln, engine)(net.save(folder), rounding=rounding)
    found = {}
    names = [port.name for port in runner.outputs]
    for got, outputs in zip(net.run(runner), wanted, strict=True):
        for name, a, b in zip(names, got, outputs, strict=True):
            if (a.dtype, a.shape) != (b.dtype, b.shape):
                found[name] = f"{a.dtype}{a.shape}, not {b.dtype}{b.shape}"
            elif not _close(a, b):
                gaps = abs(a.astype(float) - b)
                found[name] = f"{np.count_nonzero(gaps)} of {a.size} off by up to {gaps.max()}"
    return [f"{name}: {what}" for name, what in found.items()]


def _close(a, b):
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    reach = abs(b[np.isfinite(b)]).max(initial=1)
    return np.allclose(a, b, rtol=1e-5, atol=1e-5 * min(reach, 100), equal_nan=True)
