"""Times streamed ONNX models in blocks, beside onnxruntime on the whole signal at once.

    python -m benchmarks.streaming MODEL... [--stream time] [--hops 1 32 512]

It prints a table of the time of a block, and of onnxruntime's time for each frame over nnkiln's.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime

import nnkiln
from benchmarks.timing import medians
from nnkiln.cli.timing_report import duration
from nnkiln.runtime.profiling import seeded_inputs

_MIN_HOPS = 8


def _row(model: Path, arguments: argparse.Namespace) -> tuple[list[float], list[float]]:
    """For each size of block, its seconds and the ratio."""
    dim, options = arguments.stream, onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    about = nnkiln.interpret(model, stream=dim, dims={dim: (1, arguments.length)})
    hop, axis = about.hop or 1, about.outputs[0].time_axis or 0
    # An unpadded model works on frames that it drops, so a signal of only those is subtracted.
    delay = about.outputs[0].delay * about.inputs[0].max_shape[about.inputs[0].time_axis or 0]
    least = (delay // about.outputs[0].max_shape[axis] // hop + _MIN_HOPS) * hop
    session, calls = onnxruntime.InferenceSession(model, options), list[Callable[[], object]]()
    for length in (least, least + arguments.length // hop * hop):
        whole = seeded_inputs(nnkiln.interpret(model, dims={dim: length}).inputs)
        calls.append(partial(session.run, None, whole))
    for hops in arguments.hops:
        built = {"stream": dim, "dims": {dim: hops * hop}, "target": arguments.target}
        nnkiln.verify(model, samples=1, **built)
        runner = nnkiln.compile(model, **built)
        calls.append(partial(runner.run, seeded_inputs(runner.inputs)))
    short, long, *times = medians(calls, arguments.seconds, 1)
    a_hop = (long - short) / (arguments.length // hop)
    return times, [a_hop * hops / taken for hops, taken in zip(arguments.hops, times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--stream", default="time", help="the size to stream along")
    parser.add_argument("--hops", type=int, nargs="+", default=[1, 32, 512], help="in a block")
    parser.add_argument("--length", type=int, default=4096, help="of onnxruntime's signal")
    parser.add_argument("--target", default="native")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each model")
    arguments, rows = parser.parse_args(), []
    print("| Model |", *(f"{hops} hop{'s' * (hops > 1)} |" for hops in arguments.hops))
    print("| --- |", *["---: |"] * len(arguments.hops))
    for model in arguments.models:
        times, ratios = _row(model, arguments)
        cells = (f"{duration(t)} ({ratio:.2f}) |" for t, ratio in zip(times, ratios, strict=True))
        print(
            f"| {model.parent.name if model.stem == 'model' else model.stem} |", *cells, flush=True
        )
        rows.append(ratios)
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print("| Geometric mean |", *(f"({mean:.2f}) |" for mean in means))


if __name__ == "__main__":
    main()
