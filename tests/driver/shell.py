import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
STRICT = "-Wall -Wextra -Wpedantic -Wshadow -Werror"


def sh(script, cwd=None, status=0):
    done = subprocess.run(["sh", "-ec", script], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())
