"""The README and the tutorial work as written, and the docs' links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
SET_UP = "make demo"
"""CI itself runs the block that has this."""


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_run_and_classify_digits(page, tmp_path):
    shutil.copytree(ROOT / "examples/digits", tmp_path / "examples/digits")
    define = f'set -e; nnkiln() {{ "{sys.executable}" -m nnkiln "$@"; }}\n'
    said = ""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if SET_UP not in text:
            command = (
                ("sh", "-c", define + text) if language == "sh" else (sys.executable, "-c", text)
            )
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            said += done.stdout
    assert int(re.search(r"(\d+) of 100", said)[1]) >= 93


@pytest.mark.parametrize("page", PAGES, ids=lambda page: os.path.relpath(page, ROOT))
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
