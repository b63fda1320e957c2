"""How the time and the memory of `nnkiln.generate` grow with a model's layers and weights.

python -m benchmarks.scaling [FAMILY ...] [--layers 300] [--megabytes 20] [--target avx2]
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nnkiln

_MEGABYTE = 1 << 20
_MAX_GROWTH = 12


class _Net:
    """A model of one input, built a layer at a time."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._rng = np.random.default_rng(0)

    def add(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(self._rng.random(shape, np.float32), name))
        return name

    def conv(self, x: str) -> str:
        width = self.shape[1]
        return self.add("Conv", x, self.weight(width, width, 3, 3), pads=[1] * 4)

    def dense(self, x: str) -> str:
        width = self.shape[1]
        return self.add("Gemm", x, self.weight(width, width), self.weight(width), transB=1)

    def saved(self, block: _Block, layers: int, path: Path) -> None:
        x = "x"
        while len(self.nodes) < layers:
            x = block(self, x)
        given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        output = helper.make_empty_tensor_value_info(x)
        graph = helper.make_graph(self.nodes, "net", [given], [output], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


_Block = Callable[[_Net, str], str]
_IMAGE, _VECTOR = (1, 16, 16, 16), (1, 32)
_DEEP: dict[str, tuple[tuple[int, ...], _Block]] = {
    "convolutions": (_IMAGE, lambda n, x: n.add("Relu", n.conv(x))),
    "mlp": (_VECTOR, lambda n, x: n.add("Relu", n.dense(x))),
    "elementwise": (_VECTOR, lambda n, x: n.add("Tanh", n.add("Mul", x, n.weight(32)))),
    "residual": (_IMAGE, lambda n, x: n.add("Add", x, n.conv(n.add("Relu", n.conv(x))))),
}
_HEAVY: dict[str, Callable[[int], tuple[tuple[int, ...], _Block]]] = {
    "dense-weights": lambda count: ((1, round(count**0.5)), _Net.dense),
    "dense-weights-64-rows": lambda count: ((64, round(count**0.5)), _Net.dense),
    "conv-weights": lambda count: ((1, round((count / 9) ** 0.5), 16, 16), _Net.conv),
}
"""For a number of weights in each layer, the input's shape and the layer."""
_HEAVY_LAYERS = 4


class _Cost(NamedTuple):
    seconds: float
    peak: float
    """Of the whole process, in megabytes."""


def _generate(path: Path, target: str) -> _Cost:
    """In a process of its own, whose imports are not timed."""
    _Net(1).saved(lambda n, x: n.add("Relu", x), 1, tiny := path.with_name("tiny.onnx"))
    nnkiln.generate(tiny, path.parent, target=target)
    start = time.process_time()
    nnkiln.generate(path, path.parent, target=target)
    # `getrusage` would count the peak of the parent too.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return _Cost(time.process_time() - start, int(peak) / 1024)


def _measure(family: str, layers: int, megabytes: int, target: str) -> tuple[_Cost, float]:
    """The cost, and the size of the model in megabytes."""
    if family in _DEEP:
        shape, block = _DEEP[family]
    else:
        layers = _HEAVY_LAYERS
        shape, block = _HEAVY[family](megabytes * _MEGABYTE // 4 // layers)
    with tempfile.TemporaryDirectory() as folder:
        _Net(*shape).saved(block, layers, path := Path(folder, "net.onnx"))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(_generate, (path, target)), path.stat().st_size / _MEGABYTE


def main() -> int:
    families = [*_DEEP, *_HEAVY]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"some of: {', '.join(families)}")
    parser.add_argument("--layers", type=int, default=300, help="of the smaller deep model")
    parser.add_argument("--megabytes", type=int, default=20, help="of the smaller heavy model")
    parser.add_argument("--target", default="native")
    given = parser.parse_args()
    if unknown := set(given.families) - set(families):
        parser.error(f"there is no family {', '.join(sorted(unknown))}")

    print("| Model | CPU time, s | Ratio | Peak, MB | Ratio | Allowed peak | |")
    print("| --- " * 7 + "|")
    misses = 0
    for family in given.families or families:
        (small, _), (large, weights) = (
            _measure(family, times * given.layers, times * given.megabytes, given.target)
            for times in (1, 10)
        )
        slower, larger = large.seconds / small.seconds, large.peak / small.peak
        allowed = 4 * weights + 300
        missed = max(slower, larger) > _MAX_GROWTH or large.peak > allowed
        misses += missed
        print(
            f"| {family} | {small.seconds:.2f}, {large.seconds:.2f} | {slower:.1f} "
            f"| {small.peak:.0f}, {large.peak:.0f} | {larger:.1f} | {allowed:.0f} "
            f"| {'missed' if missed else 'met'} |",
            flush=True,
        )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
