"""Signals and forks that come in the middle of a run."""

import os
import signal
import threading

import numpy as np
import pytest
from runtime import models

import nnkiln

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

COUNTING = """(float[1] x, int64 n) => (float[1] y) {
    y = Loop(n, , x) <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] z) {
        on = Identity(go)
        c = Cos(a)
        z = Cos(c)
    }> }"""
ZERO = np.zeros(1, np.float32)
FOREVER = {"x": ZERO, "n": np.array(2**60)}


class StoppedError(Exception):
    pass


@pytest.fixture
def after_a_while():
    """Has a handler called once the process has computed for a twentieth of a second."""
    usual = signal.getsignal(signal.SIGVTALRM)

    def start(handler):
        signal.signal(signal.SIGVTALRM, lambda *_: handler())
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, usual)


def in_a_child(check):
    """Whether `check` gives true in a forked process, and does not hang."""
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not check())
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")
class TestRunsThatAreUnderWay:
    def test_a_handler_ends_one_only_by_raising(self, after_a_while):
        runner, calls = nnkiln.compile(models.from_text(COUNTING)), []

        def stop_at_the_third_call():
            calls.append(None)
            if len(calls) == 3:
                raise StoppedError

        after_a_while(stop_at_the_third_call)
        with pytest.raises(StoppedError):
            runner.run(FOREVER)
        assert runner.run({"x": ZERO, "n": np.array(1)})["y"] == pytest.approx(np.cos(1))

    def test_a_child_does_not_wait_for_one_without_state(self):
        runner = nnkiln.compile(models.dense())
        x = np.ones((2, 4), np.float32)
        with runner._lock:  # as a thread in `run` holds it
            assert in_a_child(
                lambda: np.allclose(runner.run({"x": x})["y"], models.dense_result(x))
            )

    @pytest.mark.parametrize("engine", [nnkiln.compile, nnkiln.interpret])
    def test_a_child_gets_a_whole_state(self, engine):
        text = "(float[n] x, float[n] h) => (float[n] y, float[n] g) { g = Add(x, h) y = Neg(g) }"
        runner = engine(models.from_text(text), dims={"n": 2**20}, state={"h": "g"})
        ones, stop = {"x": np.ones(2**20, np.float32)}, threading.Event()

        def serve():
            while not stop.is_set():
                runner.run(ones)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            assert all(in_a_child(lambda: np.ptp(runner.run(ones)["y"]) == 0) for _ in range(10))
        finally:
            stop.set()
            thread.join()
