"""Writes docs/operators.md from the frontends' registries: `python tools/operators_doc.py`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from nnkiln.frontends import caffe, gnam, onnx, tflite

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"

_INTRODUCTION = """\
# Operators

What nnkiln reads in each format. A model with anything else is refused, and the error names all
that is missing. `python tools/operators_doc.py` writes this page.

Where the ONNX standard is silent or differs from onnxruntime, nnkiln gives onnxruntime's answer or
refuses the model:

| Case | Result |
| --- | --- |
| A window larger than its padded input | Refused; if the size varies, such a run stops |
| `Resize` or `ConvTranspose` to a size of 0 | The same |
| `Resize` by scales that change no size | Copies its input |
| `SplitToSequence` by a scalar | Obeys `keepdims` |
| `Clip` without a bound | Clips infinities to the largest finite number |
| `Slice` in reverse, to an end of `INT32_MAX` or `INT64_MAX` | Goes through the first element |
| Sums and products in `Reduce...` of up to 32 bits | Saturate. Other integer arithmetic wraps |
| `ReduceMean` of nothing | 0 |
| Linear `Resize` of integers | Rounds toward zero. With `antialias`, to nearest after each axis |
| 2- or 4-bit integers, 4- or 8-bit floats | Only quantised, moved, dequantised and cast |
| bfloat16 | Is float32, rounded where the model casts to it. Not for inputs and outputs |
| `MatMulNBits` with `accuracy_level` 4 | Rounds its data to int8 where onnxruntime does on x86 |
| `MatMulNBits` with `g_idx` | Follows its description. onnxruntime drops packed zero points there |
| An operator of `com.microsoft` | Follows onnxruntime's CPU kernel, not its description |
| An attribute whose name starts with `__` | Ignored |
"""


def page() -> str:
    domains: dict[str, dict[str, str]] = {}
    for full_name, note in onnx.supported().items():
        domain, _, name = full_name.rpartition(".")
        domains.setdefault(f"ONNX, domain `{domain}`" if domain else "ONNX", {})[name] = note
    formats = {"TFLite": tflite, "Caffe": caffe, "GNAM": gnam}
    tables = domains | {title: frontend.supported() for title, frontend in formats.items()}
    return "\n".join((_INTRODUCTION, *(section(*table) for table in tables.items())))


def section(title: str, notes: Mapping[str, str]) -> str:
    """A table with one row for all the operators that share a note."""
    sharing: dict[str, list[str]] = {}
    for name in sorted(notes, key=str.casefold):
        sharing.setdefault(notes[name], []).append(f"`{name}`")
    rows = (_row(", ".join(names), note) for note, names in sharing.items())
    lines = (
        f"## {title} ({len(notes)})",
        "",
        _row("Operators", "Notes"),
        _row("---", "---"),
        *rows,
    )
    return "".join(f"{line}\n" for line in lines)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
