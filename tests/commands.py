"""Runs a command line in this process."""

import shlex

import pytest


def status_and_output(main, line, capture):
    """The exit status, stdout and stderr. `capture` is pytest's, for text or for bytes."""
    with pytest.raises(SystemExit) as exit:
        main(shlex.split(line))
    streams = capture.readouterr()
    texts = (x.decode(errors="surrogateescape") if isinstance(x, bytes) else x for x in streams)
    return exit.value.code, *texts


def output(main, line, capture, fails=False):
    """The stdout of a command that succeeds silently, or the stderr of one that is to fail."""
    status, out, err = status_and_output(main, line, capture)
    assert bool(status) == fails, err
    assert err.startswith("error: ") if fails else not err
    return err if fails else out
