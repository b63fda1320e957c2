"""The C through which Python calls a model: see `templates/bridge.c.j2` and `call.c`.

Checking arrays in Python and passing them through ctypes takes longer than a small model takes to
run. So each library has a function that CPython calls as it does its own built-ins.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkiln.backend.package.templating import template
from nnkiln.ir.sizes import Formula, Size, symbols_in, upper
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import TensorInfo

if TYPE_CHECKING:
    from nnkiln.backend.emit import Program

HEADER_WORDS = object.__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
"""The size of a `PyObject` in pointers, which differs between builds of CPython."""
AXES = None
"""The key of an extra result, if the run measures sizes: the length of each dynamic output axis."""

_LookUp = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_MakeFunction = ctypes.PYFUNCTYPE(ctypes.py_object, _LookUp, ctypes.py_object)


def source(program: Program) -> str:
    model = program.model
    names = {symbol: f"sizes[{at}]" for at, symbol in enumerate(model.given_sizes)}
    names |= {symbol: f"measured[{at}]" for at, symbol in enumerate(model.measured_sizes)}
    axes = (size for port in model.outputs for size in port.type.shape)
    measured = set(model.measured_sizes)

    def room(size: Size) -> Size:
        return upper(size) if symbols_in(size) & measured else size

    return template("bridge.c.j2", __package__).render(
        program=program,
        model=model,
        names=names,
        rooms=[() if x.type.is_fixed else list(map(room, x.type.shape)) for x in model.outputs],
        dynamic_axes=[size for size in axes if isinstance(size, Formula) and measured],
        header_words=HEADER_WORDS,
    )


def function(
    library: ctypes.CDLL,
    instance: Array,
    lock: threading.Lock,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
) -> Callable[[object], Any]:
    """A function that runs `instance`, a `net_model`, on a dict of inputs.

    It returns a status if it fails, or else a dict of the outputs. An axis that the run measures
    still has its largest size.
    """
    pairs: list[tuple[object, object]] = [(info.name, info.dtype) for info in inputs]
    for info in outputs:
        if info.shape == info.max_shape:
            pairs.append((info.name, partial(np.empty, info.max_shape, info.dtype)))
        else:
            pairs.append((info.name, partial(np.empty, dtype=info.dtype)))
    axes = sum(isinstance(size, str) for info in outputs for size in info.shape)
    pairs.append((AXES, partial(np.empty, axes, np.int64)))
    context = (instance, lock.acquire, lock.release, *itertools.chain(*pairs))
    look_up = _LookUp(
        lambda name: ctypes.cast(ctypes.pythonapi[name.decode()], ctypes.c_void_p).value
    )
    call: Callable[[object], Any] = _MakeFunction(("bridge_function", library))(look_up, context)
    return call
