"""Time nnkiln beside the established runtimes, on model files or case folders."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import statistics
import sys
from pathlib import Path

from benchmarks import cases, chart, peers
from benchmarks.comparison import Comparison, PeerResult, compare
from nnkiln import NnkilnError, targets
from nnkiln.cli.options import parsed
from nnkiln.cli.timing_report import duration
from nnkiln.runtime.profiling import peak_macs


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="model files and case folders")
    parser.add_argument("--target", default="native", choices=targets.NAMES)
    parser.add_argument("--threads", type=int, default=1, help="for each engine")
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each model")
    parser.add_argument("--input-shape", action="append", help="NAME=1,3,224,224, for model files")
    parser.add_argument("--dim", action="append", help="NAME=128, for model files")
    parser.add_argument("--peer", action="append", help="only this one, such as OpenVINO")
    parser.add_argument("--hold-peers", action="store_true", help="to AVX2, on Linux")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--chart", type=Path, help="also draw the ratios, in this SVG file")
    arguments = parser.parse_args()
    target, threads = targets.find(arguments.target), arguments.threads
    if not target.runs_here():
        parser.error(f"this CPU cannot run code for {target.name}")
    if arguments.hold_peers and not peers.hold_to_avx2():
        parser.error("this processor cannot hide AVX-512: it has no CPUID faulting")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])

    peak = peak_macs(target) * threads
    setting = f"{target.name}, {threads} thread{'s' * (threads > 1)}"
    print(f"Target {setting}, medians. Float FMA peak: {peak / 1e9:.1f} GMAC/s.\n")
    print(
        f"{'model':28} {'compile':>7} {'nnkiln':>9} {'GMAC/s':>6} {'peak':>5} {'ratio':>6}  peers"
    )
    results, failures = [], 0
    for path in (found for given in arguments.paths for found in cases.find(given)):
        try:
            options = parsed({"input_shapes": arguments.input_shape, "dims": arguments.dim})
            case, wanted = cases.load(path, options), arguments.peer
            rivals = peers.peers_for(case, arguments.hold_peers)
            chosen = (x for x in rivals if not wanted or x.name.split()[0] in wanted)
            results.append(compare(case, chosen, target, threads, arguments.seconds))
        except NnkilnError as error:
            failures += 1
            print(f"{path.name:28} error: {error}", flush=True)
        else:
            print(_row(results[-1], peak), flush=True)

    print("\nThe ratio is the fastest peer's time over nnkiln's.")
    _summarize("all", results)
    if len({result.is_quantized for result in results}) > 1:
        _summarize("float", [result for result in results if not result.is_quantized])
        _summarize("quantised", [result for result in results if result.is_quantized])
    if arguments.json:
        models = [dataclasses.asdict(result) | {"ratio": result.speedup} for result in results]
        report = {"target": target.name, "threads": threads, "peak_macs": peak, "models": models}
        arguments.json.write_text(json.dumps(report, indent=2))
    ratios = {result.name: result.speedup for result in results if result.speedup}
    if arguments.chart and ratios:
        title = f"The fastest peer's time over nnkiln's ({setting})"
        arguments.chart.write_text(chart.as_svg(title, ratios), "utf-8")
    return 1 if failures or not results else 0


def _row(result: Comparison, peak: float) -> str:
    rate = result.macs / result.seconds
    ratio = f"{result.speedup:.2f}" if result.speedup else "-"
    return (
        f"{result.name:28} {result.compile_seconds:5.1f} s {duration(result.seconds):>9} "
        f"{rate / 1e9:6.1f} {rate / peak:5.0%} {ratio:>6}  {', '.join(map(_peer, result.peers))}"
    )


def _peer(peer: PeerResult) -> str:
    parts = (
        peer.name,
        peer.seconds and duration(peer.seconds),
        peer.remark and f"({peer.remark})",
    )
    return " ".join(part for part in parts if part)


def _summarize(title: str, results: list[Comparison]) -> None:
    if ratios := [(result.speedup, result.name) for result in results if result.speedup]:
        mean, (worst, name) = statistics.geometric_mean(ratio for ratio, _ in ratios), min(ratios)
        print(f"{title} ({len(ratios)}): geometric mean {mean:.2f}, worst {worst:.2f} ({name})")


if __name__ == "__main__":
    sys.exit(main())
