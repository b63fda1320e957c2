"""The files of `--dump-ir`: the graph after each pass, as text and as Graphviz."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnkiln.ir import dump
from nnkiln.ir.graph import Graph
from nnkiln.passes.order import Observer
from nnkiln.support import files

_STEM = re.compile(r"\d\d+-[a-z0-9_]+")
_TEXT_LINE = re.compile(rb" *((%\d+: .* = )?\w+\(.*|[{}]|return\b.*)")
_GRAPHVIZ_START = b"digraph model {\n  node [shape=box fontname=Helvetica];\n"


@contextmanager
def dumping(folder: Path | None, force: bool) -> Iterator[Observer | None]:
    """Writes each graph at once, so that those before a failing pass are there to look at.

    The dumps of an earlier run are removed afterwards, so that the folder shows one run.
    """
    if folder is None:
        yield None
        return
    written: list[str] = []

    def write(pass_name: str, graph: Graph) -> None:
        stem = f"{len(written):02}-{pass_name}"
        files.check_folder(folder, _pair(stem), force)
        with files.staged(folder) as stage:
            (stage / f"{stem}.txt").write_bytes(dump.as_text(graph).encode())
            (stage / f"{stem}.dot").write_bytes(dump.as_graphviz(graph).encode())
        written.append(stem)

    try:
        yield write
    finally:
        if written:
            files.remove(path for path in dumps_in(folder) if path.stem not in written)


def dumps_in(folder: Path) -> Iterator[Path]:
    """Only whole pairs count: a single file is more likely a copy that someone kept."""
    for graph in sorted(folder.glob("*.dot")):
        if _STEM.fullmatch(graph.stem):
            pair = files.recognized(folder, _pair(graph.stem))
            yield from pair if len(pair) == 2 else ()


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
