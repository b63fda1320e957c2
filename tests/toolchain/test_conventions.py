"""Building for Windows and macOS, as far as another system can check it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from needs import need
from runtime import models
from targets import windows

import nnkiln
from nnkiln.toolchain import cache, compilers
from nnkiln.toolchain.conventions import Conventions, command_line

USER = """#include "net.h"
NET_STATIC_ARENA(arena);
int main(void)
{
    net_model m;
    float x[8] = {0}, y[6];
    return net_init(&m, 0, 0, arena, sizeof arena) || net_run(&m, x, y);
}
"""


@pytest.mark.parametrize(
    ("command", "system", "is_msvc"),
    [
        (["gcc"], "unix", False),
        (["/opt/my-windows/bin/gcc", "-I/x-macos/y"], "unix", False),
        (["ccache", "x86_64-w64-mingw32-gcc"], "windows", False),
        (["zig", "cc", "-target", "aarch64-macos"], "macos", False),
        (["clang", "--target=x86_64-pc-windows-msvc"], "windows", False),
        (["C:/Program Files/VC/CL.EXE"], "windows", True),
        (["clang-cl-14"], "windows", True),
    ],
)
def test_a_compilers_command_tells_its_conventions(command, system, is_msvc, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert Conventions.of(command) == Conventions(system, is_msvc)


def libraries(folder, kind):
    """Twice, so that the first ones have to be recognised as ours."""
    for _ in range(2):
        paths = nnkiln.generate(models.dense(), folder, target="generic", embed=True, library=kind)
    assert {*paths} <= {*folder.iterdir()}
    return [path.name for path in paths[2:]]


@pytest.mark.parametrize("is_msvc", [False, True])
def test_a_dll_and_a_static_library_link_and_run(is_msvc, tmp_path, monkeypatch):
    need(programs=["x86_64-w64-mingw32-gcc", "clang", "lld-link", "llvm-lib"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "x86_64-w64-mingw32-gcc")
    monkeypatch.setenv("AR", "x86_64-w64-mingw32-ar")
    if is_msvc:  # Wine has no start-up code for a DLL, and this one needs none.
        headers = " ".join(f"-imsvc{windows.WINE_HEADERS / x}" for x in ("msvcrt", "windows"))
        libraries_of_wine = f"/noentry /nodefaultlib {windows.WINE_LIBRARIES}/libucrtbase.a"
        Path("start.h").write_text("__declspec(selectany) int _fltused = 0;")
        flags = f"-fuse-ld=lld -GS- -Zl -D_UCRT {headers} -FI{tmp_path}/start.h"
        script = f'#!/bin/sh\nexec clang --driver-mode=cl {flags} "$@" -link {libraries_of_wine}\n'
        Path("clang-cl").write_text(script)
        Path("clang-cl").chmod(0o755)
        monkeypatch.setenv("CC", str(tmp_path / "clang-cl"))
        monkeypatch.setenv("AR", "llvm-lib")
    (out := tmp_path / "out").mkdir()
    static = "libnet.lib" if is_msvc else "libnet.a"
    assert libraries(Path("out"), "shared") == ["net.dll", "net.lib"]
    assert libraries(Path("out"), "static") == [static]
    assert len(list(out.iterdir())) == 5

    (out / "main.c").write_text(USER)
    for library in ("net.lib", static):
        program = (windows.clang_cl if is_msvc else windows.mingw)(out, ["main.c", library])
        assert (b"net.dll" in program.read_bytes()) == (library == "net.lib")
        assert windows.wine(program) == ""


def test_a_library_for_macos_is_a_dylib(tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.setenv("CC", f"'{sys.executable}' -m ziglang cc -target aarch64-macos")
    assert libraries(tmp_path, "shared") == ["libnet.dylib"]
    nnkiln.generate(models.dense(), tmp_path, target="generic")
    assert not (tmp_path / "libnet.dylib").exists()


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr("nnkiln.toolchain.conventions._HOSTS", {sys.platform: "windows"})


def test_commands_are_read_and_written_as_on_windows(on_windows, monkeypatch):
    monkeypatch.setenv("CC", r'"C:\Program Files\LLVM\clang.exe" -IC:\include')
    found = compilers.find_compiler().command
    assert found == ("C:/Program Files/LLVM/clang.exe", "-IC:/include")
    assert command_line(found) == '"C:/Program Files/LLVM/clang.exe" -IC:/include'


def test_microsofts_compiler_is_the_last_resort(on_windows, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setattr(shutil, "which", {"cl": "C:/cl.exe"}.get)
    assert compilers.find_compiler().command == ("cl",)


@pytest.mark.parametrize("has_tools", [False, True])
def test_the_stubs_of_macos_are_passed_over(has_tools, monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.setattr("nnkiln.toolchain.conventions._HOSTS", {sys.platform: "macos"})
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    answer = subprocess.CompletedProcess((), 0 if has_tools else 2)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    assert ("ziglang" in compilers.find_compiler().command) != has_tools


def test_a_build_in_use_stays_whole_where_it_cannot_be_moved(on_windows, tmp_path, monkeypatch):
    """As on Windows, a folder in which a file is open cannot be renamed."""
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path))
    in_use, rename = set(), Path.rename

    def refusing(path, new):
        if path in in_use:
            raise PermissionError
        return rename(path, new)

    def opened(folder):
        in_use.add(folder)
        return (folder / "data").read_text()

    monkeypatch.setattr(Path, "rename", refusing)
    assert cache.add("a", lambda folder: (folder / "data").write_text("first"), opened) == "first"
    assert cache.add("a", lambda folder: (folder / "data").write_text("same"), opened) == "first"
    assert cache.clear() == []
    assert cache.find("a", opened) == "first"
    in_use.clear()
    assert len(cache.clear()) == 1
    assert list(cache.folder().iterdir()) == []
