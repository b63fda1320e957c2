"""What survives when a file gets new content, and what a run leaves behind."""

import errno
import os
import pty
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from nnkiln import NnkilnError
from nnkiln.support import files


@pytest.fixture(autouse=True)
def in_a_folder_with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").write_bytes(b"old and long")


def write_named(name, data):
    files.write(Path(name), data)


def write_staged(name, data):
    with files.staged(Path()) as stage:
        (stage / name).write_bytes(data)


either_way = pytest.mark.parametrize("write", [write_named, write_staged])


@either_way
def test_the_mode_stays_and_the_time_moves_on(write):
    Path("file").chmod(0o751)
    os.utime("file", (0, 0))
    write("file", b"new")
    assert stat.S_IMODE(Path("file").stat().st_mode) == 0o751
    assert Path("file").stat().st_mtime > 0
    assert list(Path().iterdir()) == [Path("file")]


@either_way
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_stays(write, link):
    link("file", "link")
    write("link", b"new")
    assert Path("link").samefile("file")
    assert Path("file").read_bytes() == b"new"


@either_way
def test_links_that_lead_nowhere(write):
    Path("dangling").symlink_to("missing")
    write("dangling", b"new")
    assert Path("missing").read_bytes() == b"new"
    Path("loop").symlink_to("loop")
    with pytest.raises(NnkilnError, match="cannot write loop"):
        write("loop", b"new")


@either_way
def test_a_pipe_stays(write):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write("pipe", b"new")
        assert reader.read() == b"new"
    assert Path("pipe").is_fifo()


@either_way
def test_a_device_stays(write):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "rb", 0):
        Path("terminal").symlink_to(os.ttyname(theirs))
        write("terminal", b"new")
        assert Path("terminal").is_char_device()
        assert screen.read(3) == b"new"


def test_a_pipe_that_the_user_did_not_name_is_not_opened():
    os.mkfifo("pipe")
    with pytest.raises(NnkilnError, match="pipe exists"):
        files.check_folder(Path(), {"pipe": files.head}, force=False)


def test_a_mount_point_is_written_in_place(monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(Path, "replace", busy)
    write_named("file", b"new")
    assert Path("file").read_bytes() == b"new"


def test_a_hard_link_gets_its_bytes_back_if_another_file_fails():
    os.link("file", "link")
    Path("unreachable").symlink_to("no/such/folder")
    with pytest.raises(NnkilnError, match="unreachable"), files.staged(Path()) as stage:
        for name in ("link", "unreachable"):
            (stage / name).write_bytes(b"new")
    assert Path("file").read_bytes() == b"old and long"


WRITER = """
import pathlib, sys
from nnkiln.support import files
with files.staged(pathlib.Path()) as stage:
    (stage / "half").write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def test_the_folder_of_a_killed_run_goes_and_that_of_a_live_one_stays():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as other:
        other.stdout.readline()
        write_named("file", b"new")
        assert len(list(Path().glob(".nnkiln-*/**/half"))) == 1
        other.kill()
    write_named("file", b"newer")
    assert list(Path().iterdir()) == [Path("file")]


def test_a_folder_without_a_lock_goes_only_if_it_is_private_and_old():
    folders = {"leftover": (0o700, 0), "settings": (0o755, 0), "building": (0o700, None)}
    for name, (mode, time) in folders.items():
        Path(f".nnkiln-{name}").mkdir(mode)
        os.utime(f".nnkiln-{name}", None if time is None else (time, time))
    write_named("file", b"new")
    assert sorted(path.name[8:] for path in Path().glob(".nnkiln-*")) == ["building", "settings"]
