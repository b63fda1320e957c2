"""The time from process start to first result, and the size of the code, beside onnxruntime."""

from __future__ import annotations

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import nnkiln
from benchmarks import cases
from nnkiln.frontends import detect
from nnkiln.toolchain.compilers import find_compiler

_REPEATS = 7

_C_PROGRAM = """\
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include "net.h"

int main(void)
{
    net_model m;
    const int file = open("net.params", O_RDONLY);
    void *params = mmap(NULL, NET_PARAMS_BYTES, PROT_READ, MAP_PRIVATE, file, 0);
    void *arena = aligned_alloc(NET_ALIGN, NET_ARENA_BYTES);
    if (params == MAP_FAILED) return 1;
    if (net_init(&m, params, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES)) return 1;
    return net_run(&m, %s);
}
"""
_PROLOGUE = (
    "import pickle; path, options, inputs, pinned = pickle.load(open('case.pickle', 'rb'))\n"
)
_NNKILN = "import nnkiln; nnkiln.compile(path, **options).run(inputs)"
_ONNXRUNTIME = """\
import onnxruntime
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = 1
onnxruntime.InferenceSession(path, settings).run(None, inputs | pinned)
"""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="ONNX files and case folders")
    paths = parser.parse_args().paths
    print(f"Medians of {_REPEATS} processes, with files and builds cached; code is less weights.")
    print(f"onnxruntime's shared library: {_onnxruntime_bytes():,} bytes\n")
    titles = ("C program", "nnkiln.compile", "onnxruntime", "C program's bytes")
    print(f"{'model':28}", *(f"{title:>17}" for title in titles))
    for path in (found for given in paths for found in cases.find(given)):
        if (case := cases.load(path, {})).format == detect.ONNX:
            with tempfile.TemporaryDirectory() as folder:
                print(f"{case.name:28}", *(f"{cell:>17}" for cell in _row(case, Path(folder))))


def _row(case: cases.Case, folder: Path) -> list[str]:
    nnkiln.generate(case.path, folder, **case.options)
    tensors = [f"INPUT{at}" for at in range(len(case.unpinned(case.inputs)))]
    tensors += [f"OUTPUT{at}" for at in range(len(case.outputs))]
    buffers = ", ".join(f"calloc(NET_{tensor}_BYTES, 1)" for tensor in tensors)
    (folder / "main.c").write_text(_C_PROGRAM % buffers)
    build = (*find_compiler().command, "-O2", "-s", "main.c", "net.c", "-lm", "-o", "program")
    subprocess.run(build, cwd=folder, check=True)

    pinned = {name: case.inputs[name] for name in case.pinned}
    given = (str(case.path.absolute()), case.options, case.unpinned(case.inputs), pinned)
    (folder / "case.pickle").write_bytes(pickle.dumps(given))
    commands = [
        (str(folder / "program"),),
        *((sys.executable, "-c", _PROLOGUE + script) for script in (_NNKILN, _ONNXRUNTIME)),
    ]
    times = [f"{_median_seconds(command, folder) * 1e3:.1f} ms" for command in commands]
    return [*times, f"{(folder / 'program').stat().st_size:,}"]


def _median_seconds(command: Sequence[str], folder: Path) -> float:
    """The first process, which fills the caches, is left out."""
    times, environment = [], os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    for _ in range(1 + _REPEATS):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def _onnxruntime_bytes() -> int:
    files = metadata.files("onnxruntime") or ()
    return max(
        Path(f.locate()).stat().st_size for f in files if f.name.startswith("libonnxruntime.")
    )


if __name__ == "__main__":
    main()
