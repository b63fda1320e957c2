"""What one file for every processor and compiler costs.

It times the target `desktop` over `native`, both by gcc, and clang in MSVC mode, under Wine, over
clang for this system, both for `desktop`. It needs Debian's wine, libwine-dev, clang and lld.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import cases, timing
from nnkiln.backend.package.templating import template
from nnkiln.driver.generate import generate
from nnkiln.driver.options import Options

_SOURCES = ("net.c", str(Path(__file__).with_name("repeat.c")))
_WINE_HEADERS = [f"-imsvc/usr/include/wine/wine/{name}" for name in ("msvcrt", "windows")]
_WINE_LIBRARIES = [
    f"/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/lib{name}.a"
    for name in ("ucrtbase", "kernel32", "ntdll")
]
_BATCH_SECONDS = 0.02
"""Long enough to hide the time of a line through a pipe."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.portable", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="model files and case folders")
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    os.environ["WINEDEBUG"] = "-all"
    print(f"{'model':30}{'native, us':>12}{'desktop':>9}{'MSVC mode':>11}{'weights':>9}")
    rows = []
    for path in (found for given in arguments.paths for found in cases.find(given)):
        case = cases.load(path, {})
        with tempfile.TemporaryDirectory() as folder:
            native, *ratios = _measured(case, Path(folder), arguments.seconds)
        rows.append(ratios)
        print(f"{case.name:30}{native * 1e6:12,.1f}", *(f"{x:9.2f}" for x in ratios), flush=True)
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"{title:42}", *(f"{summary(column):9.2f}" for column in zip(*rows, strict=True)))


def _measured(case: cases.Case, folder: Path, seconds: float) -> list[float]:
    """The time of `native`, the two ratios of times, and that of the weights' bytes."""
    sizes = [_write(case, folder / target, target) for target in ("native", "desktop")]
    builds = [("native", "gcc"), ("desktop", "gcc"), ("desktop", "clang"), ("desktop", "clang-cl")]
    commands = [_built(folder / target, compiler) for target, compiler in builds]
    with ExitStack() as stack:
        started = (_started(case, folder / x[0], y) for x, y in zip(builds, commands, strict=True))
        repeaters = list(map(stack.enter_context, started))
        count = 1
        while timeit.timeit(partial(repeaters[0], count), number=1) < _BATCH_SECONDS:
            count *= 2
        batches = [partial(repeat, count) for repeat in repeaters]
        native, desktop, usual, msvc = timing.medians(batches, seconds, threads=1)
    return [native / count, desktop / native, msvc / usual, sizes[1] / sizes[0]]


def _write(case: cases.Case, folder: Path, target: str) -> int:
    bundle, _ = generate(Options.of(case.path, case.options | {"target": target}), folder)
    model = bundle.unit.program.model
    (folder / "exchange.h").write_text(
        template("exchange.h.j2", "nnkiln.runtime").render(model=model)
    )
    (folder / "inputs.bin").write_bytes(
        b"".join(case.inputs[x.name].tobytes() for x in model.inputs)
    )
    return bundle.unit.program.weights_bytes


def _built(folder: Path, compiler: str) -> list[str]:
    """The command that runs the program."""
    run = partial(subprocess.run, cwd=folder, check=True)
    if compiler != "clang-cl":
        run((compiler, "-O2", "-I.", *_SOURCES, "-lm", "-o", compiler))
        return [str(folder / compiler)]
    (folder / "start.c").write_text("int _fltused;\n")
    flags = ("-O2", "-GS-", "-Zl", "-D_UCRT", "-I.", *_WINE_HEADERS, "-c", "--")
    run(("clang", "--driver-mode=cl", *flags, *_SOURCES, "start.c"))
    objects = ("net.obj", "repeat.obj", "start.obj")
    run(("lld-link", "-entry:mainCRTStartup", "-nodefaultlib", *objects, *_WINE_LIBRARIES))
    return ["wine", "net.exe"]


@contextmanager
def _started(case: cases.Case, folder: Path, command: list[str]) -> Iterator[Callable[[int], None]]:
    """Checks the program's outputs, and gives a function that has it run the model so often."""
    with subprocess.Popen(
        command, 0, None, subprocess.PIPE, subprocess.PIPE, cwd=folder
    ) as process:

        def repeat(count: int) -> None:
            assert process.stdin and process.stdout
            process.stdin.write(b"%d\n" % count)
            assert process.stdout.readline(), f"{command} has ended"

        repeat(1)
        with (folder / "outputs.bin").open("rb") as file:
            outputs = [np.fromfile(file, y.dtype, y.size) for y in case.outputs.values()]
        if error := case.error(outputs):
            raise SystemExit(f"{case.name}: the outputs of {command} are wrong: {error}")
        yield repeat


if __name__ == "__main__":
    main()
