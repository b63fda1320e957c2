"""docs/architecture.md names every package and pass, and its excerpts are what nnkiln writes."""

import re
from pathlib import Path

import numpy as np
import onnx
from runtime import models

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text()
LAYER = """(float[4,12] x) => (float[4,16] y) {
    [dense] h = Gemm<transB=1>(x, w, b) [act] y = Relu(h) }"""


def test_every_package_is_named():
    packages = (path.parent for path in (ROOT / "src" / "nnkiln").glob("*/__init__.py"))
    assert [path.name for path in packages if f"`{path.name}`" not in PAGE] == []


def test_the_walk_through_is_true(nnkiln):
    w = np.random.default_rng(0).standard_normal((17, 16), np.float32)
    onnx.save(models.from_text(LAYER, w=w[1:, :12], b=w[0]), "layer.onnx")
    nnkiln("compile layer.onnx --target avx2 -o out --dump-ir out")
    dumps = sorted(Path("out").glob("*.txt"))
    assert [path.name for path in dumps[1:-3] if f"`{path.stem[3:]}`" not in PAGE] == []

    written = "".join(path.read_text() for path in (*dumps, Path("out/net.c")))
    blocks = re.findall(r"(?s)```\w+\n(.*?)```", PAGE.split("## One layer")[1].split("\n## ")[0])
    excerpts = {line.strip() for block in blocks for line in block.splitlines()} - {"..."}
    assert len(blocks) == 5
    assert excerpts - set(map(str.strip, written.splitlines())) == set()
