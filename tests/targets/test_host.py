"""`native` is the best target that this process can load."""

import sys

import pytest
from archspec.cpu import TARGETS, detect

from nnkiln import targets
from nnkiln.targets.host import host


@pytest.fixture
def pretend(monkeypatch):
    def pretend(name, bits=64, hidden=()):
        """A virtual machine that hides features has only a generic name."""
        core = TARGETS[name]
        reported = detect.partial_uarch(vendor=core.vendor, features=core.features - {*hidden})
        monkeypatch.setattr(detect, "host", lambda: core.family if hidden else core)
        monkeypatch.setattr(detect, "detected_info", lambda: reported)
        monkeypatch.setattr(sys, "maxsize", 2 ** (bits - 1) - 1)
        host.cache_clear()
        return targets.find("native").name

    yield pretend
    host.cache_clear()


@pytest.mark.parametrize(
    ("core", "target"),
    {
        "nehalem": "generic",
        "zen3": "avx2",
        "skylake_avx512": "avx512",
        "icelake": "avx512-vnni",
        "zen4": "zen4",
        "zen5": "avx512-vnni",
        "cortex_a72": "neon",
        "m1": "neon-dot",
        "power9le": "generic",
    }.items(),
)
def test_each_core_gets_its_target(pretend, core, target):
    assert pretend(core) == target


def test_a_hidden_feature_that_no_target_needs_changes_nothing(pretend):
    assert pretend("zen4", hidden=["flush_l1d"]) == "zen4"


@pytest.mark.parametrize("core", ["cortex_a72", "zen4"])
def test_a_32_bit_system_gets_plain_c(pretend, core):
    assert pretend(core, bits=32) == "generic"


def test_only_another_architecture_needs_a_cross_compiler(pretend):
    pretend("m1")
    assert not targets.find("avx2").builds_here()
    assert all(targets.find(name).toolchain.zig_flags for name in ("avx2", "zen4", "x86-64"))
    pretend("nehalem")
    assert targets.find("avx512").builds_here()


def test_a_core_without_avx512_may_still_have_vnni(pretend):
    assert pretend("zen5", hidden=["avx512f"]) == "avx-vnni"


@pytest.mark.parametrize(
    ("core", "target", "precision"),
    [
        ("zen4", "zen4", "bfloat16"),
        ("zen5", "avx512-vnni", "bfloat16"),
        ("icelake", "avx512-vnni", "float32"),
        ("zen3", "avx2", "float32"),
    ],
)
def test_native_code_uses_bfloat16_only_where_it_runs(pretend, core, target, precision):
    pretend(core)
    found = targets.find("native", "bfloat16")
    assert targets.spelled(found) == {"target": target, "precision": precision}
    assert targets.find(target, precision) is found
