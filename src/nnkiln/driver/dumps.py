"""The files of `--dump-ir`: the graph after each pass, the plan, and the kernel IR."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nnkiln.backend.kernel import dump as kernel_dump
from nnkiln.backend.kernel.nodes import Module
from nnkiln.backend.plan import dump as plan_dump
from nnkiln.backend.plan.plan import Plan
from nnkiln.ir import dump
from nnkiln.ir.graph import Graph
from nnkiln.support import files

Observer = Callable[[str, Graph | Plan | Module], None]
"""Sees what each stage gives, under the name of the stage."""

_BACK_END_START = "# nnkiln's "
_STEM = re.compile(r"\d\d+-[a-z0-9_]+")
_TEXT_LINE = re.compile(rb" *((%\d+: .* = )?\w+\(.*|[{}]|return\b.*)")
_GRAPHVIZ_START = b"digraph model {\n  node [shape=box fontname=Helvetica];\n"


@contextmanager
def dumping(folder: Path | None, force: bool) -> Iterator[Observer | None]:
    """Writes each dump at once, so that those before a failing pass are there to look at.

    The dumps of an earlier run are removed afterwards, so that the folder shows one run.
    """
    if folder is None:
        yield None
        return
    written: list[str] = []

    def write(stage_name: str, result: Graph | Plan | Module) -> None:
        stem = f"{len(written):02}-{stage_name}"
        if isinstance(result, Graph):
            texts, expected = [dump.as_text(result), dump.as_graphviz(result)], _pair(stem)
        else:
            texts, expected = [_back_end_text(stem, result)], {f"{stem}.txt": _is_back_end_text}
        files.check_folder(folder, expected, force)
        with files.staged(folder) as stage:
            for name, text in zip(expected, texts, strict=True):
                (stage / name).write_bytes(text.encode())
        written.append(stem)

    try:
        yield write
    finally:
        if written:
            files.remove(path for path in dumps_in(folder) if path.stem not in written)


def dumps_in(folder: Path) -> Iterator[Path]:
    """A graph counts only with both its files: one alone is likely a copy that someone kept."""
    for stem in sorted(path.stem for path in folder.glob("*.txt") if _STEM.fullmatch(path.stem)):
        pair = files.recognized(folder, _pair(stem))
        yield from pair if len(pair) == 2 else ()
        yield from files.recognized(folder, {f"{stem}.txt": _is_back_end_text})


def _back_end_text(stem: str, result: Plan | Module) -> str:
    if isinstance(result, Module):
        lines = list(kernel_dump.lines(result))
    else:
        lines = [f"arena: {result.arena_bytes} bytes", f"weights: {result.weights_bytes} bytes"]
        lines += (line for schedule in result.schedules for line in plan_dump.readable(schedule))
    return "\n".join((_BACK_END_START + stem, *lines, ""))


def _is_back_end_text(path: Path) -> bool:
    """Its first line has its name, so a copy under another name is not ours to remove."""
    return files.head(path).startswith(f"{_BACK_END_START}{path.stem}\n".encode())


def _pair(stem: str) -> dict[str, files.Recognizer]:
    return {f"{stem}.txt": _is_text, f"{stem}.dot": _is_graphviz}


def _is_text(path: Path) -> bool:
    line = b""
    with path.open("rb") as file:
        for line in file:
            if not _TEXT_LINE.fullmatch(line.rstrip()):
                return False
    return line.startswith(b"return")


def _is_graphviz(path: Path) -> bool:
    return files.head(path).startswith(_GRAPHVIZ_START)
