"""The commands in the examples' READMEs."""

import re
import shutil
import wave

import numpy as np
import onnxruntime
import pytest
from driver.shell import HERE, need, sh


@pytest.fixture
def example(tmp_path, on_path):
    def run(name):
        for folder in (name, "digits"):
            source = HERE.parents[1] / "examples" / folder
            ignore = shutil.ignore_patterns("build")
            shutil.copytree(source, tmp_path / folder, ignore=ignore, dirs_exist_ok=True)
        readme = (tmp_path / name / "README.md").read_text()
        return sh(re.search(r"```sh\n(.*?)```", readme, re.DOTALL)[1], tmp_path / name)

    return run


def test_a_cpp_program_with_cmake(example):
    need("cmake", "make", "c++")
    assert example("cmake").endswith("95 of 100 digits are classified correctly\n")


def test_two_models_in_one_program(example):
    need("cc")
    assert int(re.search(r"agree on (\d+) of 100", example("two_models"))[1]) >= 98


def test_a_static_go_binary(example, tmp_path):
    need("go", "cc", "readelf")
    assert example("go").endswith("95 of 100 digits are classified correctly\n")
    assert "no dynamic section" in sh("readelf -d go/build/classify", tmp_path)


def test_a_wavenet_in_an_lv2_host(example, tmp_path):
    need("cc", "lv2apply")
    time = np.arange(4800) / 48_000
    pluck = np.round(12_000 * np.sin(2 * np.pi * 110 * time) * np.exp(-9 * time)).astype("<i2")
    (tmp_path / "lv2").mkdir()
    with wave.open(str(tmp_path / "lv2/guitar.wav"), "wb") as file:
        file.setparams((1, 2, 48_000, len(pluck), "NONE", ""))
        file.writeframes(pluck.tobytes())
    example("lv2")
    with wave.open(str(tmp_path / "lv2/build/driven.wav")) as file:
        found = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    inputs = {"audio": np.float32([[pluck / 2**15]]), "drive": np.float32([[0.8]])}
    (offline,) = onnxruntime.InferenceSession(tmp_path / "lv2/overdrive.onnx").run(None, inputs)
    np.testing.assert_allclose(found, offline.ravel(), atol=1e-4)
    assert np.abs(found - pluck / 2**15).max() > 0.1
