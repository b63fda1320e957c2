"""Compare the interpreter and sanitised C on seeded chains of layers, in as little RAM as can be.

    python tools/random_chains.py 0 1000

It is the long run for line buffers and overlapping buffers. The generator is that of
tests/driver/search. The exit status is 1 if any chain fails.
"""

import argparse
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from driver.search import random_nets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    arguments, failures = parser.parse_args(), 0
    for seed in range(arguments.first, arguments.end):
        try:
            faults = random_nets.faults_in_c(seed)
        except Exception:
            faults = traceback.format_exc(-3)
        if faults:
            failures += 1
            print(f"seed {seed}: {faults}", flush=True)
    print(f"{failures} of {arguments.end - arguments.first} fail")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
