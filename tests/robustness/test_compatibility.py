"""What one release wrote opens in all later ones. The files in `golden` may never be made anew."""

import dataclasses
import hashlib
import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from runtime import models

import nnkiln
from nnkiln.formats.gnam import file
from nnkiln.formats.nnmp import params

GOLDEN = Path(__file__).with_name("golden")
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
MODEL, PAIRS = GOLDEN / "accumulator.onnx", {"h": "h_next"}
SAVED = (GOLDEN / "accumulator.state").read_bytes()
"""h is [1, 2, 3]."""
X = {"x": np.ones(3, np.float32)}

RESUME = r"""
#include <stdio.h>
#include "net.h"
static unsigned char arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ALIGN)));
int main(void)
{
    unsigned char saved[NET_STATE_BYTES];
    float x[3] = {1, 1, 1}, y[3];
    net_model m;
    return fread(saved, sizeof saved, 1, stdin) != 1 ||
           net_init(&m, NULL, 0, arena, sizeof arena) ||
           net_restore_state(&m, saved, sizeof saved) || net_run(&m, x, y) ||
           net_save_state(&m, saved, sizeof saved) || fwrite(saved, sizeof saved, 1, stdout) != 1;
}
"""


def test_a_state_moves_between_releases_engines_and_targets(tmp_path):
    nnkiln.generate(MODEL, tmp_path, state=PAIRS, target="generic", embed=True)
    (tmp_path / "main.c").write_text(RESUME)
    subprocess.run(["cc", "main.c", "net.c", "-lm", "-o", "resume"], cwd=tmp_path, check=True)
    saved = subprocess.check_output([tmp_path / "resume"], input=SAVED)
    runners = (
        nnkiln.compile(MODEL, state=PAIRS, threads=2, weights="float16"),
        nnkiln.interpret(MODEL, state=PAIRS, output_tensors=["y"]),
        nnkiln.compile(MODEL, state=PAIRS, target="generic"),
    )
    for runs, runner in enumerate(runners, 2):
        runner.restore_state(saved)
        assert runner.run(X)["y"].tolist() == [2 * (h + runs) for h in (1, 2, 3)]
        saved = runner.save_state()


@pytest.mark.parametrize("model", EXPECTED["resumed"])
def test_the_states_that_models_keep_inside_still_open(model):
    runner = nnkiln.interpret(GOLDEN / model)
    runner.restore_state((GOLDEN / model).with_suffix(".state").read_bytes())
    outputs = runner.run({x.name: np.ones(x.shape, x.dtype) for x in runner.inputs})
    for name, wanted in EXPECTED["resumed"][model].items():
        np.testing.assert_allclose(outputs[name], wanted, 1e-5, 1e-6)


def test_a_saved_cache_still_opens(engine):
    runner = engine(GOLDEN / "cache.onnx", state={"old": "new"}, dims={"n": 1, "past": (0, 20)})
    runner.restore_state((GOLDEN / "cache.state").read_bytes())
    assert runner.run({"x": [[5], [6]]})["y"].tolist() == [[-1, -2, -5], [-3, -4, -6]]


def test_a_parameter_file_with_a_cache_still_opens():
    layout = params.read(memoryview((GOLDEN / "cache-2.2.params").read_bytes()))
    states = [(x.name, x.shape, x.counter, x.axis, x.can_rewind) for x in layout.description.states]
    assert states == [("past", (), -1, 0, 0), ("old", (2, 8), 0, 1, 1)]


def test_a_state_whose_name_is_not_utf8_still_opens():
    runner = nnkiln.interpret(GOLDEN / "latin1.tflite")
    runner.restore_state((GOLDEN / "latin1.state").read_bytes())
    y = runner.run({"x": np.ones((1, 2), np.float32)})["y"]
    np.testing.assert_allclose(y, [[-0.7818922, 0.6930075, 0.9039437]], 1e-5)


def test_the_identity_follows_the_documented_recipe():
    digest = hashlib.sha256(MODEL.read_bytes()).hexdigest()
    facts = f'["{digest}",[],[["h","h_next"]],[],[["h","float32",[3]]]]'
    assert SAVED[8:16] == hashlib.sha256(facts.encode()).digest()[:8]


def test_constants_count_by_their_values():
    def pinned(x):
        return nnkiln.interpret(MODEL, state=PAIRS, constants={"x": x})

    saved = pinned([1, 1, 1]).save_state()
    pinned(X["x"]).restore_state(saved)
    with pytest.raises(nnkiln.NnkilnError, match="another model"):
        pinned([1, 1, 2]).restore_state(saved)


def test_external_weights_count(tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(
        models.accumulator(), path, save_as_external_data=True, location="w", size_threshold=0
    )
    saved = nnkiln.interpret(path, state=PAIRS).save_state()
    (tmp_path / "w").write_bytes(bytes(12))
    with pytest.raises(nnkiln.NnkilnError, match="another model"):
        nnkiln.interpret(path, state=PAIRS).restore_state(saved)


def test_retraining_changes_the_identity_but_not_the_code(tmp_path):
    codes, identities = set(), set()
    for gain in (2, 3):
        nnkiln.generate(models.accumulator(gain), tmp_path, state=PAIRS, target="generic")
        layout = params.read(memoryview((tmp_path / "net.params").read_bytes()))
        codes.add(((tmp_path / "net.c").read_text(), layout.preamble.model_hash))
        identities.add(layout.description.identity)
    assert (len(codes), len(identities)) == (1, 2)


def test_a_parameter_file_still_opens():
    data = (GOLDEN / "accumulator.params").read_bytes()
    layout = params.read(memoryview(data))
    found = json.loads(json.dumps(dataclasses.asdict(layout.description)))
    no_cache = {"counter": -1, "axis": 0, "can_rewind": 0, "is_generator": 0}
    states = [state | no_cache for state in EXPECTED["params"]["states"]]
    offline = {"hop": 0, "receptive_field": 0}
    for side in ("inputs", "outputs"):
        offline[side] = [x | {"time_axis": -1, "delay": 0} for x in EXPECTED["params"][side]]
    assert found == EXPECTED["params"] | offline | {"layers": [], "states": states}
    assert np.frombuffer(data, "<f4", 3, layout.preamble.weights_offset).tolist() == [2, 2, 2]


def test_a_parameter_file_with_layers_still_opens():
    data = (GOLDEN / "accumulator-2.1.params").read_bytes()
    layers = params.read(memoryview(data)).description.layers
    assert [(x.name, x.kind) for x in layers] == [("h_next", "Add"), ("y", "Mul")]
    assert struct.unpack_from("<HH", data, 20) + struct.unpack_from("<II", data, 160) == (
        (168, 1, 2, 16)
    )


def test_a_parameter_file_with_shared_texts_and_tables_still_opens():
    data = (GOLDEN / "lstm-2.3.params").read_bytes()
    steps = params.read(memoryview(data)).description.steps
    assert data.count(b"float32") == 1
    assert {(step.layers, step.results[0].dtype) for step in steps} == {(("#0",), "float32")}
    shapes = [(4, 2, 24), (2, 24), (2, 6), (2, 6), (2, 3), (2, 4, 3)]
    assert [step.results[0].shape for step in steps] == shapes


@pytest.mark.parametrize("version", ["1.1", "2.7"])
def test_a_gnam_file_keeps_its_version(version):
    assert str(file.read_header((GOLDEN / f"speech-{version}.gna").read_bytes()).version) == version
