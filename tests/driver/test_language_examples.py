"""The examples for text and speech, built as their READMEs say around tiny models.

Each model's result is a scramble of all its inputs, which NumPy works out from the expected tokens.
"""

import json
import re
import shlex
import shutil
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from driver.shell import HERE, STRICT, need, sh
from runtime.models import from_text

from nnkiln.cli.main import main

WIDTH = 8
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = {n: chr(n) for n in VISIBLE} | {
    n: chr(256 + at) for at, n in enumerate(n for n in range(256) if n not in VISIBLE)
}


@pytest.fixture
def build(command, on_path, tmp_path, monkeypatch):
    """Runs a README's commands on the given files of a model, and gives what they print."""

    def build(example, files, flags=""):
        need("cc")
        for name in (example, "common"):
            unwanted = shutil.ignore_patterns("build", "model")
            source = HERE.parents[1] / "examples" / name
            shutil.copytree(source, tmp_path / name, ignore=unwanted, dirs_exist_ok=True)
        monkeypatch.chdir(example)
        for name, content in files.items():
            (path := Path("model", name)).parent.mkdir(parents=True, exist_ok=True)
            is_json = isinstance(content, dict)
            path.write_text(json.dumps(content)) if is_json else onnx.save(content, path)
        script = re.search(r"```sh\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
        script = script.replace("\\\n", "")
        for line in re.findall(r"(?m)^nnkiln (.*)", script):
            command(main, f"{line} {flags} --target generic")
        rest = re.sub(r"(?m)^nnkiln .*", "", script).replace("cc -O2", f"cc -std=c11 {STRICT}")
        return sh(rest)

    return build


def table(rows, columns, seed):
    return np.random.default_rng(seed).standard_normal((rows, columns), np.float32)


def model_of(text, **weights):
    """The parser takes neither dots in names nor formulas in shapes."""
    model = from_text(text, **weights)
    names = {"past": "past_key_values.0.key", "present": "present.0.key"}
    for side in (side for node in model.graph.node for side in (node.input, node.output)):
        side[:] = [names.get(name, name) for name in side]
    for entry in (*model.graph.input, *model.graph.output):
        entry.name = names.get(entry.name, entry.name)
        for axis in entry.type.tensor_type.shape.dim:
            if axis.dim_param == "both":
                axis.dim_param = "past_sequence_length + sequence_length"
    return model


def spelled(text):
    return "".join(map(ALPHABET.get, text.encode()))


def byte_level(merges, added, splits_digits=False):
    tokens = [*ALPHABET.values(), *(spelled(a + b) for a, b in merges)]
    steps = [{"type": "Digits", "individual_digits": True}] * splits_digits
    steps += [{"type": "ByteLevel", "add_prefix_space": False}]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip"), False) | {"special": True}
    return {
        "normalizer": None,
        "post_processor": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "added_tokens": [
            {"id": at, "content": x} | plain for at, x in enumerate(added, len(tokens))
        ],
        "model": {
            "vocab": {token: at for at, token in enumerate(tokens)},
            "merges": [list(map(spelled, pair)) for pair in merges],
        },
    }


def ids_of(pieces, tokenizer):
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    return [added.get(piece) or tokenizer["model"]["vocab"][spelled(piece)] for piece in pieces]


def text_of(ids, tokenizer):
    tokens, bytes_of = list(tokenizer["model"]["vocab"]), {x: n for n, x in ALPHABET.items()}
    return bytes(bytes_of[x] for at in ids for x in tokens[at]).decode() + "\n"


def letters_only(size, *others):
    """Offsets to the logits, so that a random model writes text."""
    allowed = [*range(ord("a") - 33, ord("z") - 32), *others]
    return np.where(np.isin(np.arange(size), allowed), 0, -1000).astype(np.float32)


MERGES = [
    *(("b", "c"), ("a", "b"), (" ", "a"), (" a", "bc"), ("'", "s"), ("'s", "a"), (" ", " ")),
    *(("1", "2"), (" ", "12"), ("c", "!"), ("!", "!"), ("c", "1"), ("<", "|")),
]
PROMPTS = {
    "abc abc": "a/bc/ abc",
    "c'sa": "c/'s/a",
    "c    abc  ": "c/  / / abc/  ",
    "c!! <|end|><|": "c/!!/ /<|end|>/<|",
}


@pytest.mark.parametrize("exporter", ["optimum", "genai"])
def test_text_generation(build, exporter):
    is_optimum = exporter == "optimum"
    tokenizer = byte_level(MERGES, ["<|end|>"], splits_digits=is_optimum)
    size = 257 + len(MERGES)
    words, head, offsets = table(size, WIDTH, 0), table(WIDTH, size, 1), letters_only(size)
    ids = "int64[batch_size,sequence_length]"
    mask = f"int64[batch_size,{'both' if is_optimum else 'total_sequence_length'}] mask"
    model = model_of(
        f"""({ids} ids, {mask}, {f"{ids} positions," * is_optimum}
            float[batch_size,past_sequence_length,{WIDTH}] past)
        => (float[?,?,{size}] logits, float[?,?,{WIDTH}] present) {{
            x = Gather(words, ids)  present = Concat<axis=1>(past, x)
            real = Cast<to=1>(mask)  row = Unsqueeze(real, one)  sum = MatMul(row, present)
            p = Cast<to=1>({"positions" if is_optimum else "ids"})  column = Unsqueeze(p, two)
            h = Sum(x, sum, column)  s = Sin(h)  y = MatMul(s, head)  logits = Add(y, offsets)
        }}""",
        words=words,
        head=head,
        offsets=offsets,
        one=np.array([1]),
        two=np.array([2]),
    )

    def logits(ids):
        last = len(ids) - 1 if is_optimum else ids[-1]
        return np.sin(words[ids[-1]] + words[ids].sum(0) + last) @ head + offsets

    def continued(pieces, count):
        ids = ids_of(pieces, tokenizer)
        for _ in range(count):
            ids.append(logits(ids).argmax())
        return text_of(ids[-count:], tokenizer)

    def generate(prompt, flags, **expected):
        return sh(f"build/generate {flags} build/net.params {shlex.quote(prompt)} 2>&1", **expected)

    flags = "" if is_optimum else "--dim total_sequence_length=1..2048 --threads 2"
    printed = build("text_generation", {"model.onnx": model, "tokenizer.json": tokenizer}, flags)
    assert printed == continued("The capital of France is", 20)
    digits = {"c12 12": "c/1/2/ /1/2" if is_optimum else "c/12/ 12"}
    for prompt, pieces in (PROMPTS | digits | {"xyz" * 200: "/".join("xyz" * 200)}).items():
        assert generate(prompt, "-t 0 -n 8") == continued(pieces.split("/"), 8), prompt
    assert "the cache is full" in generate("x" * 2040, "-t 0")
    assert "has 2049 tokens" in generate("x" * 2049, "", status=1)
    assert "is empty" in generate("", "", status=1)

    assert generate("x", "-s 1") == generate("x", "-s 1") != generate("x", "-s 2")
    odds = np.exp(logits(ids_of("x", tokenizer)) / 2)
    order = np.argsort(-odds)
    likely = order[: np.searchsorted(np.cumsum(odds[order]), odds.sum() / 2) + 1]
    drawn = {generate("x", f"-n 1 -t 2 -p 0.5 -s {seed}") for seed in range(40)}
    assert drawn == {text_of([at], tokenizer) for at in likely}


def test_sentence_embeddings(build):
    tokens = [
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "the",
        "cat",
        "cafe",
        "ca",
        "##t",
        "##s",
        "##ts",
        ".",
        "中",
    ]
    settings = {"clean_text": True, "handle_chinese_chars": True}
    tokenizer = {
        "added_tokens": [],
        "normalizer": settings | {"strip_accents": None, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "vocab": {token: at for at, token in enumerate(tokens)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 6,
        },
    }
    words, ids = table(len(tokens), WIDTH, 0), "int64[batch_size,sequence_length]"
    model = model_of(
        f"""({ids} ids, {ids} mask, {ids} types) => (float[?,?,{WIDTH}] y) {{
            real = Mul(ids, mask)  at = Add(real, types)  y = Gather(words, at)
        }}""",
        words=words,
    )

    def embedding(pieces):
        mean = words[list(map(tokens.index, f"[CLS] {pieces} [SEP]".split()))].mean(0)
        return mean / np.linalg.norm(mean)

    printed = build("sentence_embeddings", {"onnx/model.onnx": model, "tokenizer.json": tokenizer})
    similarity = embedding("the cat [UNK] [UNK] .") @ embedding("[UNK] [UNK] [UNK] [UNK] .")
    assert printed.endswith(f"{similarity:.4f}\tInterest rates rose again.\n")
    lines = {
        "The CAF\u00c9.cats": "the cafe . cat ##s",
        "catts\u3000catx cat中ca\u200bt": "cat ##ts [UNK] cat 中 cat",
        "catttt cattttt": "cat ##t ##t ##t [UNK]",
        "": "",
        "cat " * 254 + "the": "cat " * 254,
    }
    Path("lines").write_bytes("\n".join(lines).encode() + b"\xff")
    found = np.loadtxt(sh("build/embed build/net.params < lines").splitlines())
    np.testing.assert_allclose(found, list(map(embedding, lines.values())), atol=1e-5)


def log_mel(samples, bands, frames):
    padded = np.pad(np.pad(samples, (0, 160 * frames - len(samples))), 200, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:frames]
    power = np.abs(np.fft.rfft(windows * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    filters = [
        np.interp(np.arange(201) * 40, three, (0, 2 / (three[2] - three[0]), 0))
        for three in np.lib.stride_tricks.sliding_window_view(edges, 3)
    ]
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def save_wav(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def test_speech_to_text(build, tmp_path):
    added = ["<|end|>", "<|start|>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
    end, start, english, german, transcribe, no_timestamps = range(256, size := 256 + len(added))
    tokenizer, bands, frames = byte_level([], added), 80, 6
    config = {
        "decoder_start_token_id": start,
        "eos_token_id": end,
        "no_timestamps_token_id": no_timestamps,
        "lang_to_id": {"<|en|>": english, "<|de|>": german},
        "task_to_id": {"transcribe": transcribe},
        "suppress_tokens": ids_of("aeiou", tokenizer),
        "begin_suppress_tokens": [end],
    }
    mixing, words = table(bands * frames, WIDTH, 0), table(size, WIDTH, 1)
    head, offsets = table(WIDTH, size, 2), letters_only(size, *range(end, size))
    encoder = model_of(
        f"""(float[batch_size,{bands},{frames}] x) => (float[?,?,?] y) {{
            flat = Flatten(x)  row = MatMul(flat, mixing)  y = Expand(row, shape)
        }}""",
        mixing=mixing,
        shape=np.array([1, 1500, WIDTH]),
    )
    decoder = model_of(
        f"""(int64[batch_size,decoder_sequence_length] ids,
            float[batch_size,encoder_sequence_length,{WIDTH}] encoded,
            float[batch_size,past_decoder_sequence_length,{WIDTH}] past, bool[1] use_cache)
        => (float[?,?,{size}] logits, float[?,?,{WIDTH}] present) {{
            word = Gather(words, ids)  audio = ReduceMax<axes=[1]>(encoded)
            x = Where(use_cache, word, audio)  present = Concat<axis=1>(past, x)
            sum = ReduceSum(present, one)  s = Sin(sum)
            y = MatMul(s, head)  logits = Add(y, offsets)
        }}""",
        words=words,
        head=head,
        offsets=offsets,
        one=np.array([1]),
    )
    stereo = np.random.default_rng(0).integers(-9999, 9999, (160 * frames + 300, 2))

    def transcript(samples, language=None):
        audio, text = log_mel(samples.mean(1) / 32768, bands, frames).ravel() @ mixing, []
        language = language or english + (np.sin(audio) @ head)[[english, german]].argmax()
        while True:
            ids = [language, transcribe, no_timestamps, *text]
            logits = (np.sin(audio + words[ids].sum(0)) @ head + offsets)[: end + bool(text)]
            logits[config["suppress_tokens"]] = -np.inf
            if logits.argmax() == end:
                return text_of(text, tokenizer)
            text.append(logits.argmax())

    (tmp_path / "speech_to_text").mkdir()
    save_wav(tmp_path / "speech_to_text/speech.wav", stereo)
    files = {"encoder_model.onnx": encoder, "decoder_model_merged.onnx": decoder}
    files |= {"tokenizer.json": tokenizer, "generation_config.json": config}
    parts = np.split(stereo, [160 * frames])
    assert build("speech_to_text", files) == "".join(map(transcript, parts))
    run = "2>&1 build/transcribe build/encoder.params build/decoder.params"
    for code, language in (("en", english), ("de", german)):
        assert sh(f"{run} speech.wav {code}") == "".join(transcript(x, language) for x in parts)
    save_wav("fast.wav", stereo, 44100)
    assert "16000 Hz" in sh(f"{run} fast.wav", status=1)
    assert "not a WAV file" in sh(f"{run} README.md", status=1)
    assert "language 'xx'" in sh(f"{run} speech.wav xx", status=1)
