"""Whisper's features, and its greedy decoding in nnkiln and in onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nnkiln
from nnkiln.ir.types import Array

_RATE, _FRAME, _HOP, _BANDS, _FRAMES = 16_000, 400, 160, 80, 3000
_PROMPT = (50258, 50259, 50359, 50363)
"""The start of a transcript, in English, to be transcribed, without timestamps."""
_END = 50257
_MAX_TOKENS = 100
_DIMS = {
    "batch_size": 1,
    "decoder_sequence_length": (1, 8),
    "past_decoder_sequence_length": (0, 447),
    "encoder_sequence_length": 1500,
}


def features(audio: Array, rate: int) -> Array:
    """The log-mel spectrogram of 30 seconds, with Slaney's filters."""
    count = audio.size * _RATE // rate
    samples = np.fft.irfft(np.fft.rfft(audio.ravel()), count) * _RATE / rate
    padded = np.pad(np.pad(samples, (0, _FRAMES * _HOP - count)), _FRAME // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP][:_FRAMES]
    powers = np.abs(np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])) ** 2
    # Mels are linear up to 1 kHz, which is 15 of them. From there 27 make a factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.log(_RATE / 2000) / np.log(6.4), _BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    bins, corners = (
        np.fft.rfftfreq(_FRAME, 1 / _RATE),
        zip(edges, edges[1:], edges[2:], strict=False),
    )
    filters = [np.interp(bins, (a, b, c), (0, 2 / (c - a), 0)) for a, b, c in corners]
    levels = np.log10(np.maximum(np.array(filters) @ powers.T, 1e-10))
    return np.array([(np.maximum(levels, levels.max() - 8) + 4) / 4], np.float32)


class Transcriber(NamedTuple):
    encode: Callable[[Array], Array]
    step: Callable[[dict[str, Array]], Array]
    """Takes the decoder's inputs other than its caches, and gives its logits."""

    def transcribe(self, spectrogram: Array) -> list[int]:
        return self.decode(self.encode(spectrogram))

    def decode(self, encoded: Array, most: int = _MAX_TOKENS) -> list[int]:
        tokens: list[int] = []
        while len(tokens) < most and _END not in tokens[-1:]:
            new: Sequence[int] = tokens[-1:] or _PROMPT
            inputs = {"input_ids": np.array([new], np.int64), "encoder_hidden_states": encoded}
            logits = self.step(inputs | {"use_cache_branch": np.array([bool(tokens)])})
            tokens.append(int(logits[0, -1].argmax()))
        return tokens


def in_nnkiln(folder: Path, **options: Any) -> Transcriber:
    encoder = nnkiln.compile(folder / "encoder_model.onnx", dims={"batch_size": 1}, **options)
    caches = {"past_key_values.*": "present.*"}
    path = folder / "decoder_model_merged.onnx"
    decoder = nnkiln.compile(path, state=caches, dims=_DIMS, **options)

    def step(inputs: dict[str, Array]) -> Array:
        if not inputs["use_cache_branch"]:
            decoder.reset()
        return decoder.run(inputs)["logits"]

    return Transcriber(lambda x: encoder.run({"input_features": x})["last_hidden_state"], step)


def in_onnxruntime(folder: Path, opened: Callable[[Path], Any]) -> Transcriber:
    encoder = opened(folder / "encoder_model.onnx")
    decoder = opened(folder / "decoder_model_merged.onnx")
    empty = {
        entry.name: np.zeros((1, entry.shape[1], 0, entry.shape[3]), np.float32)
        for entry in decoder.get_inputs()
        if entry.name.startswith("past_key_values.")
    }
    caches: dict[str, Array] = {}

    def step(inputs: dict[str, Array]) -> Array:
        # Only the first step gives the keys and the values of the encoder's frames.
        is_first = not inputs["use_cache_branch"]
        changed = [name for name in empty if is_first or ".decoder." in name]
        wanted = [name.replace("past_key_values", "present") for name in changed]
        logits, *present = decoder.run(
            ["logits", *wanted], inputs | (empty if is_first else caches)
        )
        caches.update(zip(changed, present, strict=True))
        return np.asarray(logits)

    return Transcriber(lambda x: encoder.run(None, {"input_features": x})[0], step)
