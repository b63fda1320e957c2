"""What `nnkiln compile` gives a firmware engineer, checked with their tools."""

import re
import subprocess
from pathlib import Path

import onnx
import pytest
from commands import output
from needs import need
from runtime import models

from nnkiln import targets
from nnkiln.cli.main import main

MAIN = """#include "net.h"
static unsigned char arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ALIGN)));
static float x[NET_INPUT0_ELEMENTS], y[NET_OUTPUT0_ELEMENTS];
int main(void)
{
    net_model m;
#if !defined(EMPTY)
    if (net_init(&m, 0, 0, arena, sizeof arena) || net_run(&m, x, y)) return 1;
#endif
    return 0;
}
"""


@pytest.fixture
def compile(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.dense(), "dense.onnx")
    return lambda line, fails=False: output(main, f"compile dense.onnx {line}", capsys, fails)


def sh(line):
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def numbers_in(report, label):
    line = re.search(f"^{label}.*", report, re.MULTILINE)[0]
    return [int(x.replace(",", "")) for x in re.findall(r"(?<= )\d[\d,]*", line)]


def image_bytes():
    return sum(map(int, sh("size firmware.elf").splitlines()[1].split()[:2]))


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m55", "rv32imc"])
def test_the_printed_commands_link_an_image_of_the_printed_size(compile, target):
    need(programs=[targets.find(target).toolchain.gcc[0], "size"])
    Path("main.c").write_text(MAIN)
    report = compile(f"-o 'my net' --embed --target {target}")
    build, link = re.findall("^(?:  |as in: )(.*)", report, re.MULTILINE)
    sh(f"{build} && {link}")
    with_model = image_bytes()
    sh(f"{link} -DEMPTY")
    total, weights, code, estimate = numbers_in(report, "flash")
    assert total == weights + code
    # The start-up code has memcpy or memset already, and main grows by its two calls.
    assert -500 < with_model - image_bytes() - total < 100
    assert code <= estimate


def test_without_a_cross_compiler_the_flash_is_estimated(compile, monkeypatch):
    need(programs=["arm-none-eabi-gcc"])
    *_, estimate = numbers_in(compile("-o a --target cortex-m4"), "flash")
    monkeypatch.setenv("PATH", "")
    report = compile("-o b --target cortex-m4")
    parameters = Path("b/net.params").stat().st_size
    assert numbers_in(report, "flash") == [parameters + estimate, parameters, estimate]
    assert "links it" not in report
    assert Path("a/net.c").read_bytes() == Path("b/net.c").read_bytes()
