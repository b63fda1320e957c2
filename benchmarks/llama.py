"""llama.cpp as a peer, through the `llama-cpp-python` package, which builds it for the machine."""

from __future__ import annotations

import ctypes
import json
import time
from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import Array

FORMATS = {"Q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0, "Q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0}


def convert(source: Path, path: Path) -> None:
    """Write a Llama model with bfloat16 safetensors as a float32 GGUF file, with no vocabulary."""
    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    data = (source / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, about in json.loads(data[8:start]).items():
        if name != "__metadata__":
            bits = np.ndarray(about["shape"], "<u2", data, start + about["data_offsets"][0])
            x = FUNCTIONS["widen_bf16"].evaluate(bits)
            if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves
                x = x.reshape(count, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama:
    """A model that llama.cpp has quantised, with all its settings at their defaults."""

    def __init__(self, floats: Path, format: str, threads: int) -> None:
        llama_cpp.llama_backend_init()
        self.path = floats.with_name(f"{format}.gguf")
        choice = llama_cpp.llama_model_quantize_default_params()
        choice.ftype = FORMATS[format]
        llama_cpp.llama_model_quantize(bytes(floats), bytes(self.path), ctypes.byref(choice))
        model = llama_cpp.llama_model_load_from_file(
            bytes(self.path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 2048, threads, threads
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def _reset(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)

    def _decode(self, tokens: Sequence[int]) -> None:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        status = llama_cpp.llama_decode(
            self._context, llama_cpp.llama_batch_get_one(array, len(array))
        )
        assert not status

    def step_seconds(self, prompt: int, steps: int) -> float:
        self._reset()
        self._decode(range(200, 200 + prompt))
        start = time.perf_counter()
        for token in range(steps):
            self._decode([200 + prompt + token])
        return (time.perf_counter() - start) / steps

    def logits(self, tokens: Sequence[int]) -> Array:
        self._reset()
        rows = np.empty((len(tokens), self._vocabulary), np.float32)
        for row, token in zip(rows, tokens, strict=True):
            self._decode([token])
            row[:] = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), row.shape)
        return rows
