"""Decodes from C with `--weights int8` and `int4`, beside llama.cpp's Q8_0 and Q4_0.

    python -m benchmarks.language FOLDER [--threads 2] [--precision int8] [--text FILE]

The folder holds `smollm2_source` and its export `smollm2`. A step is timed after a prompt of 256
tokens. The divergence is the mean KL divergence from onnxruntime's float predictions, at each of
the text's first 1,024 tokens.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import nnkiln
from benchmarks import llama
from benchmarks.decoders import DIMS, PROMPT, STATE, STEPS, inputs_for
from nnkiln.ir.types import Array
from nnkiln.verification.runtimes import onnxruntime_session

_TOKENS, _ROUNDS = 1024, 9
_CACHES = {"state": STATE, "dims": DIMS, "last_position": "logits"}


def _float_logits(model: Path, tokens: Sequence[int]) -> Any:
    session, inputs = onnxruntime_session(model, 1, precise=False), inputs_for(tokens, 0)
    for cache in (x for x in session.get_inputs() if x.name not in inputs_for([], 0)):
        inputs[cache.name] = np.zeros((1, cache.shape[1], 0, cache.shape[3]), np.float32)
    return session.run(["logits"], inputs)[0][0]


def _divergence(found: Array, wanted: Array) -> float:
    a, b = (x - np.logaddexp.reduce(x, 1, np.float64, keepdims=True) for x in (wanted, found))
    return float((np.exp(a) * (a - b)).sum(1).mean())


def _program(model: Path, folder: Path, options: dict[str, Any]) -> list[str]:
    """The command that prints the seconds of a step."""
    nnkiln.generate(model, folder, **options)
    sources = Path(__file__).with_name("decode.c"), folder / "net.c"
    flags = "-O2", "-pthread", f"-I{folder}", "-o", folder / "decode"
    subprocess.run(["cc", *flags, *sources, "-lm"], check=True)
    return list(map(str, (folder / "decode", folder / "net.params", PROMPT, STEPS)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.language", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--text", type=Path, default=Path(__file__).parent.parent / "LICENSE")
    args = parser.parse_args()
    source, model = args.folder / "smollm2_source", args.folder / "smollm2/model.onnx"
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokens = tokenizer.encode(args.text.read_text("utf-8")).ids[:_TOKENS]
    wanted = _float_logits(model, tokens)
    print("| Weights | Step | Divergence | MB | llama.cpp | Step | Divergence | MB | Ratio |")
    with tempfile.TemporaryDirectory() as name:
        llama.convert(source, floats := Path(name, "floats.gguf"))
        for weights, format in (("int8", "Q8_0"), ("int4", "Q4_0")):
            options = _CACHES | {
                "weights": weights,
                "precision": args.precision,
                "threads": args.threads,
            }
            peer, run = (
                llama.Llama(floats, format, args.threads),
                nnkiln.compile(model, **options).run,
            )
            found = np.array(
                [run(inputs_for([x], at))["logits"][0, 0] for at, x in enumerate(tokens)]
            )
            command = _program(model, Path(name, weights), options)
            rounds = [
                (float(subprocess.check_output(command)), peer.step_seconds(PROMPT, STEPS))
                for _ in range(_ROUNDS)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            sides = (
                (weights, ours, found, Path(command[1])),
                (format, theirs, peer.logits(tokens), peer.path),
            )
            for label, seconds, logits, path in sides:
                divergence, size = _divergence(logits, wanted), path.stat().st_size / 1e6
                print(
                    f"| {label} | {seconds * 1e3:.2f} ms | {divergence:.5f} | {size:.0f}", end=" "
                )
            print(f"| {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
