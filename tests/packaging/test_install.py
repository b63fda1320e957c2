"""The package as users get it: installed away from the checkout, with no network."""

import ast
import importlib.metadata
import itertools
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of the files as they are now, committed or not."""
    shutil.copytree(ROOT / "src", folder / "src")
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "Test")):
        run(*git, *arguments)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_installed_it_compiles_and_runs_a_model(package, tmp_path):
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--target",
        site,
        package(tmp_path / "from"),
    )
    assert (site / "nnkiln" / "py.typed").exists()
    assert list(site.glob("nnkiln-*/licenses/LICENSE"))
    paths = {"PYTHONPATH": str(site), "NNKILN_CACHE_DIR": str(tmp_path / "cache")}
    there = {"cwd": tmp_path, "env": os.environ | paths}
    assert str(site) in run(sys.executable, "-c", "import nnkiln; print(nnkiln.__file__)", **there)

    label, *pixels = np.loadtxt(DIGITS / "samples.txt", max_rows=1)
    np.array(pixels, np.float32).tofile(tmp_path / "pixels.dat")
    run(site / "bin" / "nnkiln", "run", DIGITS / "digits.onnx", "--format", "dat", **there)
    assert np.fromfile(tmp_path / "probabilities.dat", np.float32).argmax() == label


OPTIONAL = {"verification": ("oracles", "dev"), "toolchain": ("emulators",)}
"""The packages that may import more, and the extras that declare it."""


@pytest.mark.parametrize("package", [None, *OPTIONAL])
def test_whatever_is_imported_is_a_declared_dependency(package):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][extra] for extra in OPTIONAL.get(package, ())]
    lines = itertools.chain(project["dependencies"], *extras)
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        folders = path.relative_to(ROOT).parts
        if next((name for name in OPTIONAL if name in folders), None) != package:
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    outside = {name.split(".")[0] for name in modules} - sys.stdlib_module_names - {"nnkiln"}
    providers = importlib.metadata.packages_distributions()
    provided = {name: {x.lower().replace("_", "-") for x in providers[name]} for name in outside}
    assert modules
    assert not {name for name in outside if declared.isdisjoint(provided[name])}


def test_the_demo_classifies_digits(tmp_path):
    (tmp_path / "nnkiln").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m nnkiln "$@"\n')
    (tmp_path / "nnkiln").chmod(0o755)
    settings = (f"BIN={tmp_path}", f"DEMO={tmp_path}/demo", "--assume-old=.venv/.installed")
    out = run("make", "demo", *settings, cwd=ROOT)
    assert "95 of 100 digits are classified correctly" in out
