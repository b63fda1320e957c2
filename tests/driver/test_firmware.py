"""What `nnkiln compile` gives a firmware engineer, checked with their tools."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from commands import output
from needs import need
from runtime import models

from nnkiln import targets
from nnkiln.backend.package import embedding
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


def sections(file):
    rows = (line.split() for line in sh(f"size -A {file}").splitlines()[2:])
    return {row[0]: int(row[1]) for row in rows if len(row) == 3}


def macro(name):
    return int(re.search(rf"define NET_{name} (\d+)", Path("net.h").read_text())[1])


@pytest.mark.parametrize("is_large", [False, True])
def test_the_weights_and_the_arena_go_into_the_named_sections(compile, monkeypatch, is_large):
    need(programs=["arm-none-eabi-gcc", "size"])
    if is_large:
        monkeypatch.setattr(embedding, "MAX_ARRAY_BYTES", 0)
    weights = numbers_in(compile("-o . --embed --target cortex-m4"), "flash")[1]
    Path("main.c").write_text('#include "net.h"\nNET_STATIC_ARENA(arena);\nvoid *p = arena;\n')
    places = """-DNET_WEIGHTS_SECTION='".qspi"' -DNET_ARENA_SECTION='".dtcm"'"""
    sh(f"arm-none-eabi-gcc -mcpu=cortex-m4 -O2 -Wall -Wextra -Werror {places} -c net.c main.c")
    assert sections("net.o")[".qspi"] >= weights > 0
    assert sections("main.o")[".dtcm"] == macro("ARENA_BYTES")


HOOKS = """#include <stdio.h>
#include "net.h"
NET_STATIC_ARENA(arena);
static float x[NET_INPUT0_ELEMENTS], y[NET_OUTPUT0_ELEMENTS];
void net_before_step(int step) { printf("(%d ", step); }
void net_after_step(int step) { printf("%d)", step); }
int main(void)
{
    net_model m;
    return net_init(&m, 0, 0, arena, sizeof arena) || net_run(&m, x, y);
}
"""


def test_hooks_go_around_each_step_only_if_asked_for(compile):
    need(programs=["cc"])
    layers = "(float[2,4] x) => (float[2,4] y) { h = MatMul(x, w) y = Softmax(h) }"
    onnx.save(models.from_text(layers, w=np.eye(4, dtype="f")), "dense.onnx")
    compile("-o . --embed --target generic")
    Path("main.c").write_text(HOOKS)
    build = "cc -std=c99 -pedantic -Wall -Wextra -Werror main.c net.c -lm"
    assert sh(f"{build} && ./a.out") == ""
    assert macro("STEPS") > 1
    every_step = "".join(f"({n} {n})" for n in range(macro("STEPS")))
    assert sh(f"{build} -DNET_STEP_HOOKS && ./a.out") == every_step


def configured(project, flags=""):
    """The command that compiles the model in `net`, in a project of these lines."""
    need(programs=["cmake", "make", "cc"])
    start = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\n"
    Path("CMakeLists.txt").write_text(f"{start}{project}\nadd_subdirectory(net)\n")
    sh(f"cmake -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_BUILD_TYPE= {flags}")
    (entry,) = json.loads(Path("build/compile_commands.json").read_text())
    return entry["command"]


def test_cmake_optimises_unless_the_project_chooses_a_level(compile):
    def level(*arguments):
        return re.findall(r" -O\w", configured(*arguments))[-1].strip()

    compile("-o net --embed --target generic --cmake")
    assert level("") == "-O2"
    assert level("", "-DCMAKE_BUILD_TYPE=MinSizeRel") == "-Os"
    assert level("add_compile_options(-Os)") == "-Os"
    assert level("", "-DCMAKE_C_FLAGS=-Os") == "-Os"


ZEPHYR = """set(ZEPHYR_CURRENT_MODULE_DIR net)
macro(zephyr_library)
  add_library(module STATIC)
  target_compile_options(module PRIVATE -Os -DFROM_ZEPHYR)
endmacro()
function(zephyr_library_sources)
  target_sources(module PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories)
  target_include_directories(module PUBLIC ${ARGN})
endfunction()"""
"""A stand-in for the part of Zephyr's build system that a module calls."""


def test_firmware_gets_the_manifests_of_zephyr_and_platformio(compile):
    compile("-o net --embed --target cortex-m0 --cmake --self-test")
    assert Path("net/zephyr/module.yml").read_text().endswith("build:\n  cmake: .\n")
    command = configured(ZEPHYR)
    assert "-DFROM_ZEPHYR" in command
    assert "-O2" not in command
    manifest = json.loads(Path("net/library.json").read_text())
    assert manifest["build"]["srcFilter"] == ["-<*>", "+<net.c>"]

    compile("-o net --embed --target cortex-m4 --self-test")
    assert Path("net/library.json").exists()
    compile("-o net --target avx2")
    assert sorted(path.name for path in Path("net").iterdir()) == ["net.c", "net.h", "net.params"]


@pytest.mark.parametrize("name", ["CMakeLists.txt", "library.json", "zephyr/module.yml"])
def test_an_edited_build_file_is_the_users(compile, name):
    line, path = "-o . --target rv32imc --cmake", Path(name)
    compile(line)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    compile(line)
    assert f"{name}" in compile(f"{line} --name other", fails=True)
    path.write_text(edited := path.read_text() + "# mine\n")
    assert f"{name} exists" in compile(line, fails=True)
    compile("-o . --target avx2")
    assert path.read_text() == edited
