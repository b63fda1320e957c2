"""Builds programs for Windows, and runs them under Wine."""

import atexit
import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from backend import harness
from needs import need

from nnkiln.toolchain.emulators.emulator import PROGRAM, SOURCES, Emulator

WINE_HEADERS = Path("/usr/include/wine/wine")
WINE_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")
EVERY_X86_FEATURE = ("-march=sapphirerapids",)


@cache
def _environment():
    """A prefix of this process's own. Its server stays up between programs."""
    prefix = tempfile.mkdtemp(prefix="nnkiln-wine-")
    environment = os.environ | {"WINEPREFIX": prefix, "WINEDEBUG": "-all"}
    environment["WINEDLLOVERRIDES"] = "mscoree,mshtml,winemenubuilder.exe="
    quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    atexit.register(shutil.rmtree, prefix, ignore_errors=True)
    atexit.register(subprocess.run, ("wineserver", "-k"), **quiet)
    subprocess.run(("wineserver", "-p"), **quiet)
    subprocess.run(("wine", "wineboot"), **quiet)
    return environment


def wine(program, *arguments):
    """What it prints."""
    need(missing=["use an x86-64 machine"] * (platform.machine() != "x86_64"), programs=["wine"])
    output = harness.output_of("wine", program, *arguments, cwd=program.parent, env=_environment())
    return output.decode()


def mingw(folder, sources, *flags):
    """Each of these three builds `program.exe` in the folder, and allows no warning."""
    compiler = "x86_64-w64-mingw32-" + ("g++" if str(sources[0]).endswith(".cpp") else "gcc")
    need(programs=[compiler])
    options = ("-O2", *harness.WARNINGS, "-pedantic", "-I.", *flags, "-static")
    harness.output_of(compiler, *options, *sources, "-o", PROGRAM, cwd=folder)
    return folder / f"{PROGRAM}.exe"


def clang_cl(folder, sources, *flags):
    """clang in MSVC mode. Wine's headers and libraries stand in for Microsoft's."""
    need(
        programs=["clang", "lld-link"],
        missing=["install libwine-dev"] * (not WINE_HEADERS.is_dir()),
    )
    (folder / "start.c").write_text("__declspec(selectany) int _fltused = 0;\n")
    headers = (f"/imsvc{WINE_HEADERS / x}" for x in ("msvcrt", "windows"))
    options = ("/O2", "/W4", "/WX", "/GS-", "/Zl", "/D_UCRT", "/I.", *headers, *flags)
    libraries = (WINE_LIBRARIES / f"lib{x}.a" for x in ("ucrtbase", "kernel32", "ntdll"))
    code = [x for x in sources if Path(x).suffix in (".c", ".cpp")]
    harness.output_of(
        "clang", "--driver-mode=cl", *options, "/c", "--", *code, "start.c", cwd=folder
    )
    objects = [f"{Path(x).stem}.obj" if x in code else x for x in (*sources, "start.obj")]
    linking = (f"/out:{PROGRAM}.exe", "/subsystem:console", "/nodefaultlib")
    harness.output_of("lld-link", *linking, *objects, *libraries, cwd=folder)
    return folder / f"{PROGRAM}.exe"


def without_extensions(folder, sources, *flags):
    """As near as we come to MSVC: clang builds the branches that are written for that compiler.

    MSVC takes any intrinsic anywhere, for which clang needs a flag.
    """
    for path in folder.glob("net.[ch]"):
        keep_branches_of_msvc(path, "-D_M_X64", "-U_M_ARM64", "-U__aarch64__")
    return clang_cl(folder, sources, "-mavx2", "-mfma", "-mf16c", "-Wno-unused-function", *flags)


def keep_branches_of_msvc(path, *macros):
    need(programs=["unifdef"])
    others = ("-U__GNUC__", "-U__clang__", "-UNK_GNU", "-UNK_FINITE_MATH", "-U_M_ARM64EC")
    others += ("-UNET_ARENA_SECTION", "-UNET_WEIGHTS_SECTION", "-U__GCC_ATOMIC_INT_LOCK_FREE")
    harness.output_of("unifdef", "-x2", "-m", "-D_MSC_VER=1940", "-D_WIN32", *others, *macros, path)


@dataclass(frozen=True, kw_only=True)
class Wine(Emulator):
    builder: object

    def missing(self):
        return []

    def build(self, folder, target):
        self.builder(folder, ("net.c", SOURCES / "driver.c", *self.support), "-DWITH_POOL")

    def load(self, folder):
        return lambda: wine(folder / f"{PROGRAM}.exe")
