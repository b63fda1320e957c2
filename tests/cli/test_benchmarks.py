import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
from runtime import models


def test_it_times_files_and_case_folders_and_reports_wrong_outputs(tmp_path):
    x = np.ones((1, 2, 4), np.float32)
    spec = {"model": "model.onnx", "inputs": ["x"], "outputs": ["y"], "input_shapes": {}}
    spec |= {"kind": "float", "atol": 1e-5, "rtol": 0}
    for name, offset in (("right", 0), ("wrong", 1)):
        (folder := tmp_path / name).mkdir()
        onnx.save(models.dense(), folder / "model.onnx")
        np.savez(folder / "data.npz", in0=x, out0=models.dense_result(x) + offset)
        (folder / "case.json").write_text(json.dumps(spec))

    report = tmp_path / "report.json"
    arguments = [tmp_path, tmp_path / "right/model.onnx", "--seconds=0", "--json", report]
    arguments += ["--chart", tmp_path / "chart.svg"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--target=generic", *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1, done.stderr
    assert "nnkiln's outputs are wrong: off by 1" in done.stdout
    assert "all (2): geometric mean" in done.stdout
    assert "right" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    results = json.loads(report.read_text())["models"]
    assert [(Path(each["name"]).name, each["macs"]) for each in results] == [
        ("right", 24),
        ("model.onnx", 24),
    ]
