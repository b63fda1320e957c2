"""With `--embed`, large weights go into a file that the source includes."""

import shutil
import sys
from pathlib import Path

import pytest
from driver.shell import STRICT, names_in, need, sh
from runtime import models

import nnkiln
from nnkiln.backend.package import embedding
from nnkiln.formats import coff

ZIG = f"'{sys.executable}' -m ziglang cc"
WITHOUT_EMBED = "-U__has_embed -Wno-builtin-macro-redefined"
FLAGS = "dense.onnx --target generic"


@pytest.fixture(autouse=True)
def all_weights_are_large(compile, monkeypatch):
    need("cc")
    monkeypatch.setattr(embedding, "MAX_ARRAY_BYTES", 0)


@pytest.mark.parametrize(("compiler", "lang"), [("gcc", "c"), ("clang++", "c++"), (ZIG, "c")])
def test_it_builds_from_anywhere_beside_another_model(compile, compiler, lang):
    pytest.importorskip("ziglang") if compiler == ZIG else need(compiler)
    compile(f"{FLAGS} -o out --embed --self-test --lang {lang}")
    nnkiln.generate(models.dense(1), "out", "other", target="generic", embed=True, lang=lang)
    Path("out").rename("moved away")
    sources = "'moved away'/*." + lang.replace("+", "p")
    sh(f'for source in {sources}; do {compiler} {STRICT} -O1 -c "$source"; done')
    assert "passed" in sh("c++ *.o -lm -o a.out && ./a.out")


@pytest.mark.parametrize("system", ["aarch64-macos", "x86_64-windows-gnu", "wasm32-wasi"])
def test_the_assembler_includes_it_in_each_kind_of_object(compile, system):
    pytest.importorskip("ziglang")
    compile(f"{FLAGS} -o out --embed")
    sh(f"{ZIG} -target {system} {WITHOUT_EMBED} {STRICT} -c out/net.c -o net.o")
    included = bytes(coff.unwrapped(memoryview(Path("out/net.c.weights").read_bytes())))
    assert included.startswith(b"NNMP")
    assert included in Path("net.o").read_bytes()


def test_another_file_is_noticed_even_without_the_checksums(compile):
    compile(f"{FLAGS} -o . --embed")
    *_, other = nnkiln.generate(models.dense(1), "other", target="generic", embed=True)
    shutil.copy(other, ".")
    Path("main.c").write_text("""#include "net.h"
        static _Alignas(NET_ALIGN) unsigned char arena[NET_ARENA_BYTES];
        int main(void) { net_model m; return net_init_trusted(&m, 0, 0, arena, sizeof arena); }""")
    sh("cc main.c net.c -lm && ./a.out", status=8)


def test_cmake_names_the_file_where_paths_are_remapped(compile):
    need("cmake", "make")
    for _ in range(2):
        compile(f"{FLAGS} -o 'a b' --embed --cmake --self-test")
    configure = "CFLAGS=-ffile-prefix-map=$PWD=/nowhere cmake -S 'a b' -B build"
    assert "100% tests passed" in sh(f"{configure} && cmake --build build && cd build && ctest")


def test_the_file_is_ours_to_replace_and_remove_but_the_users_is_not(compile):
    for _ in range(2):
        compile(f"{FLAGS} -o out --embed --library static")
    assert names_in("out") == ["libnet.a", "net.c", "net.c.weights", "net.h"]
    compile(f"{FLAGS} -o out")
    Path("out/net.c.weights").open("x").close()
    assert "did not write it" in compile(f"{FLAGS} -o out --embed", fails=True)
    assert names_in("out") == ["net.c", "net.c.weights", "net.h", "net.params"]


def test_code_on_standard_output_stands_alone(compile):
    assert "net.c.weights" not in compile(f"{FLAGS} --embed --stdout code")
