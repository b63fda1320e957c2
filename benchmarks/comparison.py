"""Runs one case through nnkiln and its peers."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial

import nnkiln
from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.peers import Call, peers_for
from nnkiln.driver.options import Options
from nnkiln.ir.control import If, Loop
from nnkiln.ir.elements import extent
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import upper
from nnkiln.support.errors import require
from nnkiln.targets import Target

# A peer is left out only if it is far off. Quantised kernels differ widely in how they round.
_FLOAT_SLACK, _QUANTIZED_SLACK = 0.01, 0.25


@dataclass(frozen=True)
class PeerResult:
    name: str
    seconds: float | None
    remark: str | None
    """Why it does not count."""


@dataclass(frozen=True)
class Comparison:
    name: str
    is_quantized: bool
    macs: int
    compile_seconds: float
    """Short if the build was in the cache."""
    seconds: float
    peers: list[PeerResult]

    @property
    def speedup(self) -> float | None:
        """The time of the fastest peer that counts, over ours."""
        times = [peer.seconds for peer in self.peers if peer.seconds and not peer.remark]
        return min(times) / self.seconds if times else None


def compare(case: Case, target: Target, threads: int, seconds: float) -> Comparison:
    start = time.perf_counter()
    runner = nnkiln.compile(case.path, target=target.name, threads=threads, **case.options)
    compile_seconds = time.perf_counter() - start
    inputs = case.free_inputs
    outputs = runner.run(inputs)
    error = case.error([outputs[name] for name in case.outputs])
    require(not error, f"nnkiln's outputs are wrong: {error}")

    calls: list[tuple[str, Call]] = [("nnkiln", partial(runner.run, inputs))]
    remarks: dict[str, str | None] = {}
    for peer in peers_for(case):
        try:
            results, ways = peer.load(case, threads)
        except ImportError:
            remarks[peer.name] = "not installed"
        except Exception:  # Each peer has errors of its own.
            remarks[peer.name] = "cannot run it"
        else:
            error = case.error(results, _QUANTIZED_SLACK if case.is_quantized else _FLOAT_SLACK)
            remarks[peer.name] = "saturates" if peer.saturates else error and f"wrong: {error}"
            calls += [(peer.name, way) for way in ways]

    times = timing.medians([call for _, call in calls], seconds, threads)
    best: dict[str, float] = {}
    for (name, _), taken in zip(calls, times, strict=True):
        best[name] = min(taken, best.get(name, taken))
    request = Options.of(case.path, case.options)
    return Comparison(
        case.name,
        case.is_quantized,
        _model_macs(request.load().graph),
        compile_seconds,
        best["nnkiln"],
        [PeerResult(name, best.get(name), remark) for name, remark in remarks.items()],
    )


def _model_macs(graph: Graph) -> int:
    """Of a graph as imported: the passes may find a way with fewer multiplications."""
    total = 0
    for node in graph.nodes:
        if isinstance(node.op, If):
            total += max(map(_model_macs, node.op.bodies))
        elif isinstance(node.op, Loop):
            repeats = 1 if node.op.conditional else upper(extent(node.op.counter))
            total += repeats * _model_macs(node.op.bodies[0])
        elif not node.is_static:
            total += node.macs
    return total
