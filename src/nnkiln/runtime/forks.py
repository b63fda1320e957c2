"""Keeps runners usable in a process that was forked while another thread was running them."""

from __future__ import annotations

import os
import threading
import weakref


def new_lock(guards_state: bool) -> threading.Lock:
    """A lock that is free in a forked child, where the thread that held it does not exist.

    If it guards a model's state, a fork waits for it, so the child's state is consistent.
    """
    lock = threading.Lock()
    with _REGISTRY:
        _LOCKS[lock] = guards_state
    return lock


def _before_fork() -> None:
    _REGISTRY.acquire()
    for lock, guards_state in list(_LOCKS.items()):
        if guards_state:
            lock.acquire()
            _held.append(lock)


def _in_parent() -> None:
    while _held:
        _held.pop().release()
    _REGISTRY.release()


def _in_child() -> None:
    _held.clear()
    for lock in (*_LOCKS, _REGISTRY):
        # What the standard library does with its own locks; `release` is not safe after a fork.
        lock._at_fork_reinit()  # type: ignore[attr-defined]


_REGISTRY = threading.Lock()
_LOCKS: weakref.WeakKeyDictionary[threading.Lock, bool] = weakref.WeakKeyDictionary()
_held: list[threading.Lock] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
