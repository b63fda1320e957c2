"""Compare the interpreter, the generated C and onnxruntime on many seeded random graphs.

    python tools/random_graphs.py 0 1000            # these seeds, on each target in turn
    python tools/random_graphs.py 417 418 --target avx2 --save failing

The generator is that of tests/backend. The exit status is 1 if any graph fails.
"""

import argparse
import itertools
import os
import shlex
import sys
import textwrap
import traceback
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import onnx
from backend import generator, harness

_BATCH = 10


def faults_of(check, seeds):
    """What `check` finds for these seeds. If it fails as a whole, each is tried alone."""
    try:
        return [
            f"{name}: {fault}" for name, fault in check(list(map(generator.sketch, seeds))).items()
        ]
    except Exception:
        whole = f"seeds {list(seeds)}: {traceback.format_exc(-3)}"
    alone = (faults_of(check, [seed]) for seed in seeds if len(seeds) > 1)
    return list(itertools.chain(*alone)) or [whole]


def save(seeds, target, options, folder):
    sketches = list(map(generator.sketch, seeds))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(generator.as_onnx(sketches), folder / "model.onnx")
    (folder / "options.txt").write_text(f"{generator.options(sketches)}\n")
    harness.write(harness.compiled(generator.imported(sketches)[0], target, **options), folder)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--target", choices=harness.TARGETS, action="append")
    parser.add_argument("--cc", type=shlex.split, default=harness.SANITIZED, help="with its flags")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--optimize", choices=("speed", "memory"))
    parser.add_argument("--save", type=Path, help="only write the model and its C to this folder")
    arguments = parser.parse_args()
    seeds, targets = range(arguments.start, arguments.stop), arguments.target or harness.TARGETS
    options = {"threads": arguments.threads, "optimize": arguments.optimize}
    if arguments.save:
        return save(seeds, targets[0], options, arguments.save)

    failures = 0
    for first, target in zip(range(0, len(seeds), _BATCH), itertools.cycle(targets)):
        batch = seeds[first : first + _BATCH]
        in_c = partial(generator.faults_in_c, target=target, compiler=arguments.cc, **options)
        faults = faults_of(generator.faults_by_onnxruntime, batch) + faults_of(in_c, batch)
        print(f"seeds {batch[0]}..{batch[-1]} on {target}: {len(faults)} faults", flush=True)
        for fault in faults:
            print(textwrap.indent(fault.strip(), "    "), flush=True)
        failures += len(faults)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
