"""`nnkiln_add_model`, and the list of inputs by which it knows when to compile again."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from driver.shell import sh
from needs import need
from runtime import models

PROJECT = """cmake_minimum_required(VERSION 3.16)
project(app C)
execute_process(COMMAND nnkiln --cmake-dir OUTPUT_VARIABLE nnkiln_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nnkiln REQUIRED)
add_executable(app main.c)
"""
MAIN = """#include <stdio.h>
#include "net.h"
NET_STATIC_ARENA(arena);
int main(void)
{
    net_model m;
    float x[3] = {1, 1, 1}, y[3];
    return net_init(&m, 0, 0, arena, sizeof arena) || net_run(&m, x, y) || printf("%g", y[0]) < 0;
}
"""
MODEL = "my model#é.onnx"


def save(gain):
    """Its weights are in a second file."""
    Path("gain $1.bin").unlink(missing_ok=True)
    model = models.from_text(
        "(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=np.full(3, gain, "f")
    )
    onnx.save(model, MODEL, save_as_external_data=True, location="gain $1.bin", size_threshold=0)


@pytest.fixture
def project(compile, on_path):
    need(programs=["cmake", "make", "cc"])
    Path("main.c").write_text(MAIN)
    save(2)
    return lambda lines: Path("CMakeLists.txt").write_text(PROJECT + lines, "utf-8")


def test_it_compiles_again_only_when_an_input_changes(project):
    project(
        f'nnkiln_add_model(my-net "{MODEL}" --name net --target generic --embed)\n'
        "target_link_libraries(app PRIVATE my-net)\n"
    )
    assert "Compiling" in sh("cmake -B 'a b' && cmake --build 'a b'")
    assert sh("'a b/app'") == "2"
    assert "Compiling" not in sh("cmake -B 'a b'")
    written = Path(MODEL).stat()
    save(3)
    os.utime(MODEL, ns=(written.st_atime_ns, written.st_mtime_ns))
    sh("cmake --build 'a b'")
    assert sh("'a b/app'") == "3"


def test_it_links_to_a_target_that_exists_and_reports_a_bad_model(project):
    project(f'nnkiln_add_model(app "{MODEL}" --target generic --embed)\n')
    assert sh("cmake -B b > log && cmake --build b > log && b/app") == "2"
    Path(MODEL).write_text("nonsense")
    for _ in range(2):
        assert "could not compile" in sh("cmake -B b 2>&1", status=1)


def test_a_build_for_another_machine_has_to_name_its_target(project):
    project(f'nnkiln_add_model(net "{MODEL}")\n')
    assert "give --target" in sh("cmake -B b -DCMAKE_SYSTEM_NAME=Linux 2>&1", status=1)


def test_make_reads_the_depfile(project, compile):
    compile(f"'{MODEL}' -o out --target generic --depfile net.d")
    Path("Makefile").write_text("out/net.c:\n\ttouch $@\ninclude net.d\n")
    sh("make -q")
    save(3)
    os.utime(MODEL, (0, 0))
    sh("make -q", status=1)
    assert "is an input" in compile(f"'{MODEL}' -o out --depfile '{MODEL}'", fails=True)
