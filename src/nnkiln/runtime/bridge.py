"""The C through which Python calls a model: `call.c`, and what that has to know of the model.

Checking arrays in Python and passing them through ctypes takes longer than a small model takes to
run. So each library has a function that CPython calls as it does its own built-ins.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkiln.backend.package import c_sizes
from nnkiln.ir.size_solver import solve
from nnkiln.ir.sizes import Formula, Symbol
from nnkiln.ir.types import Array, Shape
from nnkiln.runtime.inputs import TensorInfo

if TYPE_CHECKING:
    from nnkiln.backend.plan.plan import Program

HEADER_WORDS = object.__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
AXES = None
"""The key of one more result, if outputs vary: the sizes of all their axes that do."""

_LookUp = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_MakeFunction = ctypes.PYFUNCTYPE(ctypes.py_object, _LookUp, ctypes.py_object)

_BRIDGE = """\
{polling}
{clock}#include "net.c"

#define BRIDGE_HEADER_WORDS {header_words}
#define BRIDGE_RESULTS {results}
#define BRIDGE_SIZES {given}

static const int64_t bridge_shapes[] = {{{shapes}}};

{size_helpers}

static int bridge_find_sizes(const intptr_t *const *shapes, int64_t *sizes)
{{
{finding_sizes}
    (void)shapes, (void)sizes;
    return 1;
}}

size_t bridge_model_bytes(void) {{ return sizeof(net_model); }}
#ifdef NET_THREADS
size_t bridge_pool_bytes(void) {{ return sizeof(net_pool); }}
#endif

static net_status bridge_run(net_model *m, void *const *data, const int64_t *sizes)
{{
    size_t measured[{measured} + 1] = {{0}};
#ifdef NK_STEP_DONE
    bridge_start_clock();
#endif
    const net_status status = net_run({arguments});
{axes}
    (void)data, (void)sizes, (void)measured;
    return status;
}}

{call}"""

_CLOCK = """\
#include <string.h>

/* In nanoseconds. The last entry takes what is before the first step. */
static int64_t bridge_mark, bridge_times[{steps} + 1];

static void bridge_charge(int step)
{{
    const int64_t now = bridge_now();
    bridge_times[step] += now - bridge_mark;
    bridge_mark = now;
}}
#define NK_STEP_DONE bridge_charge

static void bridge_start_clock(void)
{{
    memset(bridge_times, 0, sizeof bridge_times);
    bridge_charge({steps});
}}

void bridge_step_times(int64_t *times) {{ memcpy(times, bridge_times, {steps} * sizeof *times); }}

"""


def source(program: Program) -> str:
    model = program.model
    tensors = len(model.inputs) + len(model.outputs)
    given = {symbol: f"sizes[{at}]" for at, symbol in enumerate(model.given_sizes)}
    measured = {symbol: f"measured[{at}]" for at, symbol in enumerate(model.measured_sizes)}
    arguments = (
        "m",
        *(f"data[{at}]" for at in range(tensors)),
        *(f"(size_t){name}" for name in given.values()),
        *(f"&{name}" for name in measured.values()),
    )
    shapes = (
        size if isinstance(size, int) else -1
        for port in model.inputs
        for size in (port.type.rank, *port.type.shape)
    )
    axes = [size for port in model.outputs for size in port.type.shape if isinstance(size, Formula)]
    formulas = (c_sizes.in_c(size, given | measured) for size in axes)
    return _BRIDGE.format(
        clock=_CLOCK.format(steps=len(program.steps)) if program.options.timed else "",
        header_words=HEADER_WORDS,
        results=len(model.outputs) + bool(axes),
        given=len(given),
        shapes=", ".join(map(str, shapes)) or 0,
        size_helpers=c_sizes.HELPERS,
        finding_sizes="\n".join(_finding_sizes([port.type.shape for port in model.inputs], given)),
        measured=len(measured),
        arguments=",\n        ".join(arguments),
        axes="\n".join(
            f"    ((int64_t *)data[{tensors}])[{at}] = {formula};"
            for at, formula in enumerate(formulas)
        ),
        polling=(resources.files(__package__) / "polling.c").read_text("ascii"),
        call=(resources.files(__package__) / "call.c").read_text("ascii"),
    )


def _finding_sizes(shapes: Sequence[Shape], names: Mapping[Symbol, str]) -> Iterator[str]:
    """Takes each size from one axis, and then checks all the axes that vary against them."""
    for solution in solve(shapes):
        name, (low, high) = names[solution.symbol], solution.symbol.bounds
        length = f"shapes[{solution.input}][{solution.axis}]"
        yield f"    {name} = {c_sizes.solved_in_c(solution, length, names)};"
        yield f"    if ({name} < {low} || {name} > {high}) return 0;"
    for number, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            if isinstance(size, Formula):
                yield f"    if (shapes[{number}][{axis}] != {c_sizes.in_c(size, names)}) return 0;"


def function(
    library: ctypes.CDLL,
    instance: Array,
    lock: threading.Lock,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
) -> Callable[[object], Any]:
    """Runs `instance`, a `net_model`. It gives a status, or a dict of outputs at their bounds."""
    pairs: list[tuple[object, object]] = [(info.name, info.dtype) for info in inputs]
    pairs += [(info.name, partial(np.empty, info.max_shape, info.dtype)) for info in outputs]
    if axes := sum(isinstance(size, str) for info in outputs for size in info.shape):
        pairs.append((AXES, partial(np.empty, axes, np.int64)))
    context = (instance, lock.acquire, lock.release, *itertools.chain(*pairs))
    look_up = _LookUp(
        lambda name: ctypes.cast(ctypes.pythonapi[name.decode()], ctypes.c_void_p).value
    )
    call: Callable[[object], Any] = _MakeFunction(("bridge_function", library))(look_up, context)
    return call
