"""Keeps the worker threads of a compiled model alive for as long as its runner, across forks."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref

import numpy as np

from nnkiln.backend.package.status import Status
from nnkiln.ir.types import Array
from nnkiln.support.errors import require


class Pool:
    def __init__(self, functions: ctypes.CDLL, instance: Array, lock: threading.Lock) -> None:
        """`lock` is held while `instance`, a `net_model`, runs."""
        self._functions = functions
        self._arguments = (
            instance.ctypes,
            np.zeros(functions.bridge_pool_bytes(), np.uint8).ctypes,
        )
        status = self.start()
        require(not status, Status(status).meaning, "ask for fewer threads")
        weakref.finalize(self, _stop, functions, self._arguments, lock)
        _POOLS.add(self)

    def start(self) -> int:
        return int(self._functions.net_start_threads(*self._arguments))


def _stop(functions: ctypes.CDLL, arguments: tuple[object, ...], lock: threading.Lock) -> None:
    with lock:
        functions.net_stop_threads(*arguments)


def _restart_all() -> None:
    """A forked process has no workers. A model that cannot get new ones runs without."""
    for pool in _POOLS:
        pool.start()


_POOLS: weakref.WeakSet[Pool] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
