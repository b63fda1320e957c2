"""Times a language model with caches beside onnxruntime: a prompt, and then token by token.

    python -m benchmarks.decoders MODEL.onnx [--threads 2] [--dim kv_cache_dim=64]

Both give the logits of every position. A ratio is onnxruntime's time over nnkiln's.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import nnkiln
from nnkiln.cli.timing_report import duration
from nnkiln.ir.types import Array
from nnkiln.verification.runtimes import onnxruntime_session

PROMPT, STEPS = 256, 64
STATE = {"past_key_values.*": "present.*"}
DIMS = {"batch_size": 1, "sequence_length": (1, 512), "past_sequence_length": (0, 2047)}
_ROUNDS = 7
_PAUSE = 0.3
"""Seconds for the other engine's workers to fall asleep."""


def inputs_for(tokens: Sequence[int], past: int) -> dict[str, Array]:
    total = past + len(tokens)
    given = {"input_ids": tokens, "attention_mask": [1] * total, "position_ids": range(past, total)}
    return {name: np.array([numbers], np.int64) for name, numbers in given.items()}


def _timed(run: Callable[[dict[str, Array]], Any], names: set[str]) -> tuple[float, float]:
    """The seconds of the prompt, and of each step after it."""
    time.sleep(_PAUSE)
    ends = [time.perf_counter()]
    for past, count in ((0, PROMPT), *((PROMPT + step, 1) for step in range(STEPS))):
        inputs = inputs_for(range(200 + past, 200 + past + count), past)
        run({name: x for name, x in inputs.items() if name in names})
        ends.append(time.perf_counter())
    return ends[1] - ends[0], (ends[-1] - ends[1]) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.decoders", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dim", action="append", default=[], help="NAME=SIZE")
    args = parser.parse_args()
    session = onnxruntime_session(args.model, args.threads, precise=False)
    shapes = {x.name: x.shape for x in session.get_inputs()}
    fixed = {name: int(size) for name, size in (text.split("=") for text in args.dim)}
    dims = {**DIMS, "total_sequence_length": (1, 2048), **fixed}
    dims = {name: size for name, size in dims.items() if any(name in x for x in shapes.values())}
    runner = nnkiln.compile(args.model, state=STATE, dims=dims, threads=args.threads)
    names, caches = {x.name for x in runner.inputs}, dict[str, Array]()

    def in_onnxruntime(inputs: dict[str, Array]) -> None:
        wanted = [name.replace("past_key_values", "present") for name in caches]
        caches.update(zip(caches, session.run([*wanted, "logits"], inputs | caches), strict=False))

    rounds = []
    for _ in range(_ROUNDS):
        runner.reset()
        for name in shapes.keys() - names:
            _, heads, _, depth = shapes[name]
            caches[name] = np.zeros((1, heads, 0, fixed.get(depth, depth)), np.float32)
        rounds.append((*_timed(runner.run, names), *_timed(in_onnxruntime, names)))
    times = list(map(statistics.median, zip(*rounds, strict=True)))
    for phase, ours, theirs in zip(("prompt", "step"), times[:2], times[2:], strict=True):
        print(f"{phase}: {duration(ours)}, onnxruntime {duration(theirs)}, {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
