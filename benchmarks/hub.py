"""Checks voices, embeddings and speech recognition against onnxruntime, and times them beside it.

    python -m benchmarks.hub FOLDER [CASE...] [--threads 2]

`benchmarks/README.md` says which files the folder holds. They are compiled as they are, each for a
range of lengths. A ratio is onnxruntime's time over nnkiln's.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import nnkiln
from benchmarks import matching, transcription
from benchmarks.peers import saturates_here
from benchmarks.timing import medians
from nnkiln.cli.timing_report import duration
from nnkiln.ir.types import Array
from nnkiln.verification.runtimes import onnxruntime_session

_PIPER = "piper/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_SENTENCE = (
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, "  # noqa: RUF001 (it is in the IPA)
    "ænd ðˈɛn ɹˈʌnz bˈæk ˌɪntʊ ðə fˈɔːɹɪst bɪfˌoːɹ ðə ɹˈeɪn bɪɡˈɪnz."  # noqa: RUF001
)
_KOKORO_STAGES = {
    "durations": "/encoder/Div_output_0",
    "pitch": "/encoder/F0_proj/Conv_output_0",
    "STFT": "/decoder/decoder/generator/STFT_output_0",
}
"""A voice rounds its durations, sums its pitch into a phase, and takes the phases of an STFT, where
±π flips on rounding noise. After each of these, both engines go on from onnxruntime's numbers."""
_KOKORO_TOKENS, _MINILM_TOKENS = 32, 128


@dataclass(frozen=True)
class Setting:
    folder: Path
    target: str
    threads: int
    seconds: float
    accuracy_level: int
    checks: bool

    def compiled(self, model: Path | onnx.ModelProto, **options: Any) -> Callable[..., Any]:
        return nnkiln.compile(model, target=self.target, threads=self.threads, **options).run

    def session(self, model: Path) -> Any:
        return onnxruntime_session(model, self.threads, precise=saturates_here())


@dataclass(frozen=True)
class Row:
    name: str
    ours: float
    theirs: float
    notes: Sequence[object] = ()
    is_right: bool = True
    is_part: bool = False
    """Whether another row includes its time, so that it stays out of the mean."""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def _compared(
    name: str,
    setting: Setting,
    path: Path,
    inputs: dict[str, Array],
    stages: Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator[Row]:
    """With `stages`, a second build is checked, which is cut at those tensors."""
    found: list[matching.Match] = []
    if setting.checks:
        model = onnx.load(path)
        given = inputs | (matching.cut(model, stages, inputs) if stages else {})
        got = setting.compiled(model if stages else path, **options)(given)
        found = matching.matches(got, model, given)
    run, session = setting.compiled(path, **options), setting.session(path)
    calls = partial(run, inputs), partial(session.run, None, inputs)
    ours, theirs = medians(calls, setting.seconds, setting.threads)
    (y,), (wanted,) = calls[0]().values(), calls[1]()
    notes: list[object] = [*found]
    if y.size != wanted.size:
        notes.append(f"it gives {y.size:,} numbers for {wanted.size:,}, and is timed per number")
    if not (is_finite := bool(np.isfinite(y).all())):
        notes.append("WRONG: its output is not finite")
    is_right = is_finite and all(match.holds for match in found)
    yield Row(name, ours * wanted.size / y.size, theirs, notes, is_right)


def _piper_inputs(folder: Path) -> dict[str, Array]:
    """Each phoneme is followed by a pad. The two noise scales are 0."""
    ids = json.loads((folder / f"{_PIPER}.json").read_text("utf-8"))["phoneme_id_map"]
    phonemes = [ids[letter][0] for letter in "_".join(f"^{_SENTENCE}$")]
    return {
        "input": np.array([phonemes], np.int64),
        "input_lengths": np.array([len(phonemes)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _piper(name: str, setting: Setting) -> Iterator[Row]:
    inputs, dims = _piper_inputs(setting.folder), {"batch_size": 1, "phonemes": (1, 256)}
    return _compared(name, setting, setting.folder / _PIPER, inputs, dims=dims, max_length=2000)


def _kokoro(file: str, name: str, setting: Setting) -> Iterator[Row]:
    """The tokens and the style are seeded. The work follows the length of the sound."""
    random = np.random.default_rng(0)
    inputs: dict[str, Array] = {
        "input_ids": np.pad(random.integers(43, 69, (1, _KOKORO_TOKENS)), [(0, 0), (1, 1)]),
        "style": random.normal(0, 0.01, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
    path, dims = setting.folder / "kokoro/onnx" / file, {"sequence_length": (2, 512)}
    return _compared(name, setting, path, inputs, _KOKORO_STAGES, dims=dims, max_length=2000)


def _minilm(file: str | Path, name: str, setting: Setting) -> Iterator[Row]:
    tokens = np.random.default_rng(0).integers(1000, 20_000, (1, _MINILM_TOKENS))
    inputs = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    dims = {"batch_size": 1, "sequence_length": (1, 512)}
    return _compared(name, setting, setting.folder / "minilm/onnx" / file, inputs, dims=dims)


def _minilm_in_4_bits(name: str, setting: Setting) -> Iterator[Row]:
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    nbits.logger.setLevel("ERROR")
    quantizer = nbits.MatMulNBitsQuantizer(
        onnx.load(setting.folder / "minilm/onnx/model.onnx"),
        block_size=32,
        is_symmetric=True,
        accuracy_level=setting.accuracy_level or None,
    )
    quantizer.process()
    with tempfile.TemporaryDirectory() as folder:
        quantizer.model.save_model_to_file(str(path := Path(folder, "model.onnx")))
        yield from _minilm(path, name, setting)


def _whisper(name: str, setting: Setting) -> Iterator[Row]:
    """It transcribes the sentence as Piper speaks it."""
    voice, folder = setting.folder / _PIPER, setting.folder / "whisper"
    rate = json.loads(Path(f"{voice}.json").read_text("utf-8"))["audio"]["sample_rate"]
    (audio,) = setting.session(voice).run(None, _piper_inputs(setting.folder))
    spectrogram = transcription.features(audio, rate)
    engines = (
        transcription.in_nnkiln(folder, target=setting.target, threads=setting.threads),
        transcription.in_onnxruntime(folder, setting.session),
    )
    got, wanted = (engine.transcribe(spectrogram) for engine in engines)
    note = f"the same {len(got)} tokens" if got == wanted else f"WRONG: {got}, not {wanted}"
    timed = partial(medians, seconds=setting.seconds, threads=setting.threads)
    ours, theirs = timed([partial(engine.transcribe, spectrogram) for engine in engines])
    yield Row(name, ours, theirs, [note], got == wanted)

    # A step is what the tokens after the first add. The first also fills the caches.
    encoded, count = engines[1].encode(spectrogram), min(len(got), len(wanted))
    times = timed([partial(x.decode, encoded, most) for x in engines for most in (1, count)])
    ours, theirs = ((whole - first) / (count - 1) for first, whole in (times[:2], times[2:]))
    yield Row(f"{name}, a step", ours, theirs, is_part=True)


_CASES: dict[str, Callable[[str, Setting], Iterator[Row]]] = {
    "piper": _piper,
    "kokoro": partial(_kokoro, "model.onnx"),
    "kokoro-int8": partial(_kokoro, "model_quantized.onnx"),
    "minilm": partial(_minilm, "model.onnx"),
    "minilm-int8": partial(_minilm, "model_quantized.onnx"),
    "minilm-int4": _minilm_in_4_bits,
    "whisper": _whisper,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.hub", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(_CASES)}; by default all")
    parser.add_argument("--target", default="native")
    parser.add_argument("--threads", type=int, default=1, help="for each engine")
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each case")
    parser.add_argument(
        "--accuracy-level", type=int, default=0, help="4 for integer products in minilm-int4"
    )
    parser.add_argument("--no-checks", dest="checks", action="store_false", help="only time them")
    arguments = vars(parser.parse_intermixed_args())
    names, rows = arguments.pop("cases") or list(_CASES), list[Row]()
    if unknown := set(names) - set(_CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    setting = Setting(**arguments)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-setting.threads :])

    print(f"{'case':18} {'nnkiln':>9} {'onnxruntime':>12} {'ratio':>6}")
    for row in (row for name in names for row in _CASES[name](name, setting)):
        rows.append(row)
        print(f"{row.name:18} {duration(row.ours):>9} {duration(row.theirs):>12} {row.ratio:6.2f}")
        print("".join(f"  {note}\n" for note in row.notes), end="", flush=True)
    mean = statistics.geometric_mean(row.ratio for row in rows if not row.is_part)
    worst = min(rows, key=lambda row: row.ratio)
    print(f"geometric mean {mean:.2f}, worst {worst.ratio:.2f} ({worst.name})")
    return 0 if all(row.is_right for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
