"""Time nnkiln beside the established runtimes, on model files or case folders."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import statistics
import sys
from pathlib import Path

from benchmarks import cases, timing
from benchmarks.comparison import Comparison, PeerResult, compare
from nnkiln import NnkilnError, targets
from nnkiln.cli.options import parse_options


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="model files and case folders")
    parser.add_argument("--target", default="native", choices=targets.NAMES)
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each model")
    parser.add_argument("--input-shape", action="append", help="NAME=1,3,224,224, for model files")
    parser.add_argument("--dim", action="append", help="NAME=128, for model files")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    target = targets.find(arguments.target)
    if not target.runs_here():
        parser.error(f"this CPU cannot run code for {target.name}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    peak = timing.peak_macs(target)
    print(f"Target {target.name}, one thread, medians. Float FMA peak: {peak / 1e9:.1f} GMAC/s.\n")
    print(
        f"{'model':28} {'compile':>7} {'nnkiln':>9} {'GMAC/s':>6} {'peak':>5} {'ratio':>6}  peers"
    )
    results, failures = [], 0
    for path in (found for given in arguments.paths for found in cases.find(given)):
        try:
            options = parse_options(input_shape=arguments.input_shape, dim=arguments.dim)
            results.append(compare(cases.load(path, options), target, arguments.seconds))
        except NnkilnError as error:
            failures += 1
            print(f"{path.name:28} error: {error}", flush=True)
        else:
            print(_row(results[-1], peak), flush=True)

    print("\nThe ratio is the fastest peer's time over nnkiln's.")
    _summarise("all", results)
    if len({result.is_quantised for result in results}) > 1:
        _summarise("float", [result for result in results if not result.is_quantised])
        _summarise("quantised", [result for result in results if result.is_quantised])
    if arguments.json:
        models = [dataclasses.asdict(result) | {"ratio": result.speedup} for result in results]
        report = {"target": target.name, "peak_macs": peak, "models": models}
        arguments.json.write_text(json.dumps(report, indent=2))
    return 1 if failures or not results else 0


def _row(result: Comparison, peak: float) -> str:
    rate = result.macs / result.seconds
    ratio = f"{result.speedup:.2f}" if result.speedup else "-"
    return (
        f"{result.name:28} {result.compile_seconds:5.1f} s {_duration(result.seconds):>9} "
        f"{rate / 1e9:6.1f} {rate / peak:5.0%} {ratio:>6}  {', '.join(map(_peer, result.peers))}"
    )


def _peer(peer: PeerResult) -> str:
    parts = (
        peer.name,
        peer.seconds and _duration(peer.seconds),
        peer.remark and f"({peer.remark})",
    )
    return " ".join(part for part in parts if part)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _summarise(title: str, results: list[Comparison]) -> None:
    if ratios := [(result.speedup, result.name) for result in results if result.speedup]:
        mean, (worst, name) = statistics.geometric_mean(ratio for ratio, _ in ratios), min(ratios)
        print(f"{title} ({len(ratios)}): geometric mean {mean:.2f}, worst {worst:.2f} ({name})")


if __name__ == "__main__":
    sys.exit(main())
