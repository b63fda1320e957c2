"""The commands in the examples' READMEs."""

import re
import shutil

import pytest
from driver.shell import HERE, need, sh


@pytest.fixture
def example(tmp_path, on_path):
    def run(name):
        for folder in (name, "digits"):
            source = HERE.parents[1] / "examples" / folder
            shutil.copytree(source, tmp_path / folder, ignore=shutil.ignore_patterns("build"))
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
