"""Build and check generated code with old and new C compilers, at every level of optimisation.

    python tools/check_compilers.py                  # all of it
    python tools/check_compilers.py --share gcc-10   # two builds, with one compiler

The model has float, int8 and stateful parts, and its integers have to equal the interpreter's.
gcc 12 and clang 14 are Debian's. The others are installed in build/compilers on first use, with
micromamba from conda-forge, or with pip. The exit status is 1 if any build fails.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from compilers import matrix  # noqa: E402

FOLDER = ROOT / "build" / "compilers"
TARGETS = ("generic", "zen4", "avx2", "x86-64")
OTHER_TARGETS = ("neon-dot", "wasm")
ZIG_FLAGS = ("cc", "-mcpu=baseline", "-fsanitize-trap=undefined")


def from_conda(name, package, program):
    path = FOLDER / name / "bin" / program
    if not path.exists():
        create = ("micromamba", "create", "-q", "-y", "-c", "conda-forge", "-p", FOLDER / name)
        subprocess.run((*create, package), check=True, stdout=subprocess.DEVNULL)
    return (path,)


def gcc_from_conda(name, version=""):
    return from_conda(name, f"gxx_impl_linux-64{version}", "x86_64-conda-linux-gnu-gcc")


def oldest_zig(name):
    """The lowest version that the package's `ziglang` extra allows."""
    path = FOLDER / name / "ziglang" / "zig"
    if not path.exists():
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        wanted = re.sub(">=", "==", *project["optional-dependencies"]["ziglang"])
        install = (sys.executable, "-m", "pip", "install", "-q", "--target", FOLDER / name)
        subprocess.run((*install, wanted), check=True)
    return (path, *ZIG_FLAGS)


COMPILERS = {
    "gcc-10": partial(gcc_from_conda, version="=10"),
    "gcc-11.2": partial(gcc_from_conda, version="=11.2"),
    "gcc-12": lambda name: (name,),
    "gcc-newest": gcc_from_conda,
    "clang-14": lambda name: (name,),
    "clang-newest": partial(from_conda, package="clang", program="clang"),
    "zig-oldest": oldest_zig,
    "zig-newest": lambda _: (sys.executable, "-m", "ziglang", *ZIG_FLAGS),
}
"""For each name, the function that installs the compiler and gives its command."""


def builds(names, is_share):
    """A label and a check for each."""
    for turn, name in enumerate(names):
        command = COMPILERS[name](name)
        if is_share:
            turns = (itertools.cycle(x) for x in (matrix.LANGUAGES, TARGETS))
            choices = list(zip(matrix.LEVELS, *turns, strict=False))[turn % 2 :: 2]
        else:
            choices = itertools.product(matrix.LEVELS, matrix.LANGUAGES, TARGETS)
        for choice in choices:
            yield " ".join((name, *choice)), partial(matrix.faults_here, command, *choice)
        if name == "zig-newest" and not is_share:
            for choice in itertools.product(matrix.LEVELS, OTHER_TARGETS):
                yield " ".join((name, *choice)), partial(matrix.faults_elsewhere, *choice)


def problem(check):
    try:
        return "; ".join(f"{output}: {fault}" for output, fault in check().items())
    except Exception as error:  # a failed build is a result, and the others still run
        return "\n    ".join(str(error).splitlines()[:8])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="COMPILER", help=", ".join(COMPILERS))
    parser.add_argument("--share", action="store_true", help="two mixtures for each compiler")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(COMPILERS):
        parser.error(f"there is no compiler {', '.join(sorted(unknown))}")

    checks, failures = dict(builds(arguments.names or COMPILERS, arguments.share)), 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for label, found in zip(checks, pool.map(problem, checks.values()), strict=True):
            print(f"{label:36} {found or 'ok'}", flush=True)
            failures += bool(found)
    print(f"{len(checks) - failures} of {len(checks)} builds are right")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
