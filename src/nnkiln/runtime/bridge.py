"""The C through which Python calls a model.

Asking NumPy for an array's address takes longer than a small model takes to run, and an extension
module would need Python's headers. So Python passes the arrays themselves, by `id`, and the bridge
takes each address from where NumPy's ABI keeps it: right after the object's header.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from nnkiln.ir.sizes import Atom, Formula, Minimum, Quotient, Symbol, text

if TYPE_CHECKING:
    from nnkiln.codegen.program import Program

DATA_OFFSET = object.__basicsize__

_BRIDGE = """\
{clock}#include "net.c"

#define BRIDGE_DATA(id) (*(void **)((id) + {data_offset}))

static inline int64_t bridge_min(int64_t a, int64_t b) {{ return a < b ? a : b; }}
/* Rounds down, as in `ir.sizes`. */
static inline int64_t bridge_div(int64_t a, int64_t b) {{ return b ? a / b - (a % b < 0) : a; }}

size_t bridge_model_bytes(void) {{ return sizeof(net_model); }}
#ifdef NET_THREADS
size_t bridge_pool_bytes(void) {{ return sizeof(net_pool); }}
#endif

/* The words are two addresses, the ids of the inputs and the outputs, and the given sizes. The
 * second address is for the sizes of the outputs' axes that vary. */
int bridge_run(const size_t *words)
{{
    size_t measured[{measured} + 1] = {{0}};
    int64_t *axes = (int64_t *)words[1];
#ifdef NK_STEP_DONE
    bridge_start_clock();
#endif
    const int status = net_run({arguments});
{axes}
    (void)measured, (void)axes;
    return status;
}}
"""

_CLOCK = """\
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>
#include <string.h>
#include <time.h>

/* In nanoseconds. The last entry takes what is before the first step. */
static int64_t bridge_mark, bridge_times[{steps} + 1];

static void bridge_charge(int step)
{{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    const int64_t now = (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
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


def bridge(program: Program) -> str:
    model = program.model
    arrays = range(2, 2 + len(model.inputs) + len(model.outputs))
    given = {symbol: f"words[{at}]" for at, symbol in enumerate(model.given_sizes, arrays.stop)}
    measured = {symbol: f"measured[{at}]" for at, symbol in enumerate(model.measured_sizes)}
    arguments = (
        "(net_model *)words[0]",
        *(f"BRIDGE_DATA(words[{at}])" for at in arrays),
        *given.values(),
        *(f"&{name}" for name in measured.values()),
    )
    axes = (size for port in model.outputs for size in port.type.shape if isinstance(size, Formula))
    spell = partial(_spelled, given | measured)
    return _BRIDGE.format(
        clock=_CLOCK.format(steps=len(program.steps)) if program.tuning.timed else "",
        data_offset=DATA_OFFSET,
        measured=len(measured),
        arguments=",\n        ".join(arguments),
        axes="\n".join(f"    axes[{at}] = {text(size, spell)};" for at, size in enumerate(axes)),
    )


def _spelled(names: dict[Symbol, str], atom: Atom) -> str:
    inner = partial(text, name_of=partial(_spelled, names))
    if isinstance(atom, Quotient):
        return f"bridge_div({inner(atom.numerator)}, {inner(atom.denominator)})"
    if isinstance(atom, Minimum):
        return f"bridge_min({inner(atom.a)}, {inner(atom.b)})"
    assert isinstance(atom, Symbol)
    return f"(int64_t){names[atom]}"
