"""The layout of the text around a model's kernels."""

import random
import subprocess
from pathlib import Path

import pytest
from runtime import models

from nnkiln.backend.package import recognition
from nnkiln.backend.package.templating import WIDTH, comment, wrap
from nnkiln.driver.generate import prepare
from nnkiln.driver.options import Options

LONG_NAME = "keyword_spotting_model_version_2"
FUSED = ";".join(f"model/block{at}/*/conv\\" for at in range(30))
CASES = {
    "names": (models.negations([FUSED, "b", "c"]), {}),
    "sizes": (models.varying(), {"dims": {"n": (1, 8)}, "lang": "c++", "threads": 2}),
    "state": (
        Path(__file__).parents[2] / "robustness/golden/lstm.tflite",
        {"embed": True, "self_test": False},
    ),
    "embedded": (models.dense(), {"embed": True, "lang": "c++", "target": "x86-64"}),
}


def written(case, name, folder):
    model, options = CASES[case]
    options = {"target": "generic", "self_test": True, "cmake": True, "name": name} | options
    bundle = prepare(Options.of(model, options))
    bundle.write(folder)
    return bundle


@pytest.mark.parametrize("case", CASES)
def test_lines_fit_the_width(case, tmp_path):
    bundle = written(case, LONG_NAME, tmp_path)
    texts = ((tmp_path / x).read_text() for part, x in bundle.names.items() if part != "params")
    lines = {line for text in texts for line in text.splitlines()}
    lines -= set(bundle.unit.program.code.splitlines())
    assert [line for line in lines if len(line) > WIDTH] == []
    assert recognition.recognizer("cmake", LONG_NAME)(tmp_path / "CMakeLists.txt")


@pytest.mark.parametrize(("case", "compiler"), [("names", "cc"), ("sizes", "c++")])
def test_a_name_that_overflows_every_line_still_builds(case, compiler, tmp_path):
    names = written(case, "n" * WIDTH, tmp_path).names
    command = [compiler, "-fsyntax-only", "-Wall", "-Werror", names["code"], names["self-test"]]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_wrapping_keeps_every_word_and_every_string():
    words = ["a,", "f(x)", "||", "y" * 50, '"a, b) c"', "=", "z"]
    for seed in range(200):
        line = "    " + " ".join(random.Random(seed).choices(words, k=40))
        lines = wrap(line).split("\n")
        assert " ".join(map(str.strip, lines)) == line.strip()
        assert all(len(each) <= WIDTH and each.count('"') % 2 == 0 for each in lines)


def test_a_long_comment_ends_only_at_its_end():
    for seed in range(200):
        text = comment("".join(random.Random(seed).choices("*/\\? \nx", k=400)), indent=4)
        spliced = text.replace("\\\n", "")
        assert (spliced.count("/*"), spliced.index("*/"), "??" in text) == (1, len(spliced) - 2, 0)
        assert max(map(len, text.split("\n"))) <= WIDTH
