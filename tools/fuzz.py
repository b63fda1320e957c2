"""Damage the tests' sample files, and check that nnkiln accepts or cleanly refuses each.

    python tools/fuzz.py                                    # 10,000 of each format
    python tools/fuzz.py onnx --first 417 --count 1 --save failing

Models are outlined, imported, interpreted and compiled to C, some with sizes that vary, under caps
on memory and time. Parameter files and saved states are read in Python, and by generated C under
ASan and UBSan. A seed always gives the same file. The exit status is 1 if there is any fault.
"""

import argparse
import faulthandler
import os
import resource
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from robustness.fuzzing import FORMATS, rounds

_MAX_MEMORY = 3 << 30
_SANITIZED = ("params", "state")
"""ASan reserves far more than any cap would allow."""


def fuzz(format, seeds, save):
    """Prints the first fault from each place in the code. Gives the number of faults."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (hard if format in _SANITIZED else _MAX_MEMORY, hard))
    counts, places = Counter(accepted=0, refused=0, faults=0), set()
    with tempfile.TemporaryDirectory() as folder:
        for seed, files, outcome in rounds(format, seeds, Path(folder)):
            counts[outcome if isinstance(outcome, str) else "faults"] += 1
            if isinstance(outcome, str):
                continue
            frames = traceback.format_tb(outcome.__traceback__)[-4:]
            if (place := "".join(frames)) not in places:
                places.add(place)
                print(f"{format} {seed}: {outcome!r:.300}\n{place}", flush=True)
            for name, data in files.items() if save else ():
                save.mkdir(parents=True, exist_ok=True)
                (save / f"{seed}-{name}").write_bytes(data)
    print(f"{format}: {', '.join(f'{n:,} {what}' for what, n in counts.items())}", flush=True)
    return counts["faults"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("formats", nargs="*", help=f"some of: {', '.join(FORMATS)}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="files of each format")
    parser.add_argument("--save", type=Path, help="a folder for the files that show a fault")
    given = parser.parse_args()
    if unknown := set(given.formats) - set(FORMATS):
        parser.error(f"there is no format {', '.join(sorted(unknown))}")
    faulthandler.enable()
    seeds = range(given.first, given.first + given.count)
    return int(sum(fuzz(format, seeds, given.save) for format in given.formats or FORMATS) > 0)


if __name__ == "__main__":
    sys.exit(main())
