"""Skips a test for want of a tool, unless all of them are meant to be there."""

import os
import shutil

import pytest


def need(*, missing=(), programs=()):
    lacking = [*missing, *(f"install {name}" for name in programs if not shutil.which(name))]
    if lacking:
        stop = pytest.fail if os.environ.get("NNKILN_TESTS_NEED_TOOLS") else pytest.skip
        stop("; ".join(lacking))
