"""`nnkiln inspect` on models that cannot be compiled, and its page."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.caffe import nets, samples
from frontends.tflite.nets import Net
from runtime import models

from nnkiln import NnkilnError

NAMES = ["<script>alert(1)</script>", "\"'><img src=x>", "a&amp;b", "line\nbreak", "\u6a21\u578b"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def save_custom():
    model = models.dense()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Glow", "com.example"
    model.opset_import.add(domain="com.example", version=1)
    onnx.save(model, "custom.onnx")


def test_a_model_with_an_unknown_operator_is_still_described(nnkiln):
    save_custom()
    words = " ".join(nnkiln("inspect custom.onnx --input-shape x=1,4").split())
    assert "input x float32[2, 4] output y float32[2, 3]" in words
    assert "MatMul 1 com.example.Glow 1" in words
    assert "Glow" in words.partition("cannot compile")[2]
    report = json.loads(nnkiln("inspect custom.onnx --json --html custom.html"))
    assert report["arena_bytes"] is None
    assert "Glow" in report["problem"]
    assert [layer["name"] for layer in report["layers"]] == ["product", "relu"]
    assert "com.example.Glow" in Page(Path("custom.html").read_text("utf-8")).texts


def test_other_formats_are_described_too(nnkiln):
    net = Net()
    net.op("SKIP_GRAM", [net.op("NEG", [net.input((2,), name="x")], shown=False)])
    report = json.loads(nnkiln(f"inspect {net.save(Path())} --json"))
    assert report["operators"] == {"NEG": 1, "SKIP_GRAM": 1}
    assert report["layers"][1]["reads"] == report["layers"][0]["writes"]
    assert "SKIP_GRAM" in report["problem"]

    path = nets.save(Path(), samples.NET.replace("Softmax", "Python"), samples.WEIGHTS)
    report = json.loads(nnkiln(f"inspect {path} --json"))
    assert report["inputs"] == [{"name": "data", "dtype": "float32", "shape": [2, 3, 6, 6]}]
    assert "'Python'" in report["problem"]


def test_a_missing_size_is_described_but_a_mistake_is_an_error(nnkiln):
    assert "--dim n=1..512" in nnkiln("inspect varying.onnx")
    assert "no such named size" in nnkiln("inspect varying.onnx --dim m=4", fails=True)
    assert "would overwrite" in nnkiln("inspect dense.onnx --html dense.onnx", fails=True)
    Path("cut.onnx").write_bytes(Path("dense.onnx").read_bytes()[:40])
    assert "truncated" in nnkiln("inspect cut.onnx", fails=True)


def test_a_model_that_imports_but_does_not_compile_is_described(nnkiln, monkeypatch):
    def refuse(*_):
        raise NnkilnError("it is too large")

    monkeypatch.setattr("nnkiln.cli.findings.compile_program", refuse)
    assert json.loads(nnkiln("inspect dense.onnx --json"))["problem"] == "it is too large"


def test_the_page_has_the_graph_and_the_memory_plan(nnkiln):
    text = """(float[8,4] x) => (float[8,4] y) {
        [first] a = MatMul(x, w) [second] b = MatMul(a, w) [third] c = MatMul(b, w)
        [skip] y = Add(a, c) }"""
    onnx.save(models.from_text(text, w=np.arange(16, dtype="f4").reshape(4, 4)), "skip.onnx")
    report = json.loads(nnkiln("inspect skip.onnx --json --html 'new/a page.html'"))
    page = Page(Path("new/a page.html").read_text("utf-8"))
    lanes = [int(circle["cx"]) for circle in page.all("circle")]
    x, first, second, third, skip, y = lanes
    assert x == first == skip == y < second == third
    assert sum(text.startswith("128 bytes at") for text in page.texts) == 2
    targets = {f"#{row['id']}" for row in page.all("tr") if "id" in row}
    assert {link["href"] for link in page.all("a")} <= targets
    assert {f"#step{at}" for at in range(len(report["steps"]))} <= targets

    nnkiln("compile skip.onnx -o .")
    nnkiln("inspect net.params --html params.html")
    assert "Memory over time" in Page(Path("params.html").read_text("utf-8")).texts


def save_classifier(path, product="product", reshapes=1):
    steps = "".join(f"[flat{at}] p{at + 1} = Identity(p{at}) " for at in range(reshapes))
    model = models.from_text(
        f"""(float[2,4] x) => (float[2,3] y) {{
            [before] a = Neg(x) [product] m = MatMul(a, w) [relu] p0 = Relu(m) {steps}
            [softmax] y = Softmax(p{reshapes}) }}""",
        w=models.dense_weights(),
    )
    model.graph.node[1].name = product
    onnx.save(model, path)


def table_of(text):
    return text.partition("layers and their steps")[2].splitlines()[1:]


def test_layers_come_first_with_their_steps_beneath(nnkiln):
    save_classifier("m.onnx", "block/conv;" + "block/bias;" * 50)
    rows = table_of(nnkiln("inspect m.onnx --target generic"))
    layers = [" ".join(row.split()) for row in rows if not row.startswith(" ")]
    assert [row.split()[0] for row in layers] == ["Neg", "MatMul", "Relu", "Identity", "Softmax"]
    assert layers[1].startswith("MatMul 'block/conv;...' 24 ")
    assert layers[2].startswith("Relu 'relu' (fused in step")
    assert layers[3] == "Identity 'flat0' (no step of its own)"
    assert "reduce_" in rows[[row[:7] for row in rows].index("Softmax") + 1]
    assert max(map(len, rows)) <= 120

    report = json.loads(nnkiln("inspect m.onnx --target generic --json"))
    listed = sorted(at for layer in report["layers"] for at in layer["steps"])
    assert listed == list(range(len(report["steps"])))
    assert report["layers"][2]["fused_into"] == report["layers"][1]["steps"]

    nnkiln("compile m.onnx --target generic -o .")
    assert table_of(nnkiln("inspect net.params")) == [row for row in rows if "flat0" not in row]


def test_many_layers_without_a_step_share_a_row_and_names_leave_the_hash_alone(nnkiln):
    save_classifier("a.onnx")
    save_classifier("b.onnx", "renamed", reshapes=40)
    a, b = (nnkiln(f"inspect {name}.onnx --target generic").splitlines() for name in "ab")
    assert (b[-1], len(b)) == ("(40 more layers need no step: Identity)", len(a))
    assert a[1].startswith("model hash")
    assert a[1] == b[1]


def test_a_parameter_file_without_kinds_shows_the_names(nnkiln):
    golden = Path(__file__).parents[1] / "robustness/golden/accumulator.params"
    rows = table_of(nnkiln(f"inspect '{golden}'"))
    assert [row.split()[0] for row in rows] == ["'h_next'", "0", "'y'", "1"]


def rendered(path):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync no-proxy-server dump-dom"
    command = [browser, *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={Path.cwd()}/profile"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    done = subprocess.run([*command, path.absolute().as_uri()], capture_output=True, check=True)
    return done.stdout


@pytest.mark.parametrize("load", [Path.read_bytes, rendered], ids=["file", "chromium"])
def test_names_stay_text_in_the_page(nnkiln, load):
    onnx.save(models.negations(NAMES), "names.onnx")
    nnkiln("inspect names.onnx --html names.html")
    page = Page(load(Path("names.html")).decode())
    assert {name.replace("\n", "\\n") for name in NAMES} <= set(page.texts)
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link"}
    assert len(page.all("circle")) == 3 * len(NAMES)
