"""Runs one case through nnkiln and its peers."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nnkiln
from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.peers import Call, Peer, in_turn
from nnkiln.driver.options import Options
from nnkiln.ir.control import If, Loop
from nnkiln.ir.elements import extent
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import upper
from nnkiln.support.errors import require
from nnkiln.targets import Target

# A peer is left out only if it is far off. Quantised kernels differ widely in how they round.
_FLOAT_SLACK, _QUANTIZED_SLACK = 0.01, 0.25
_MAX_LOADING_SECONDS = 180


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


def compare(
    case: Case, peers: Iterable[Peer], target: Target, threads: int, seconds: float
) -> Comparison:
    start = time.perf_counter()
    runner = nnkiln.compile(case.path, target=target.name, threads=threads, **case.options)
    compile_seconds = time.perf_counter() - start
    samples = list(map(case.unpinned, case.samples))
    outputs = runner.run(samples[0])
    error = case.error([outputs[name] for name in case.outputs])
    require(not error, f"nnkiln's outputs are wrong: {error}")

    calls: list[tuple[str, Call]] = [("nnkiln", in_turn(runner.run, samples))]
    remarks: dict[str, str | None] = {}
    for peer in peers:
        if peer.may_crash and _crashes(peer, case, threads):
            remarks[peer.name] = "cannot run it"
            continue
        try:
            with _silenced():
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


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Peers print from C, which would break up the table."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with Path(os.devnull).open("wb") as nowhere:
        for stream in saved:
            os.dup2(nowhere.fileno(), stream)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


def _attempt(peer: Peer, case: Case) -> None:
    with _silenced(), contextlib.suppress(Exception):
        peer.load(case, 1)


def _crashes(peer: Peer, case: Case, threads: int) -> bool:
    """Tries the peer in a process of its own, which it may end or hang."""
    # A fork is quicker, but would wait for the workers that the peers have started here.
    context: Any = multiprocessing.get_context("fork" if threads == 1 else "spawn")
    child = context.Process(target=_attempt, args=(peer, case))
    child.start()
    child.join(_MAX_LOADING_SECONDS)
    child.kill()
    return bool(child.exitcode != 0)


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
