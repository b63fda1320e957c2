"""The C through which Python calls a model.

Asking NumPy for an array's address takes longer than a small model takes to run, and an extension
module would need Python's headers. So Python passes the arrays themselves, by `id`, and the bridge
takes each address from where NumPy's ABI keeps it: right after the object's header.
"""

from __future__ import annotations

from functools import partial

from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Atom, Formula, Minimum, Quotient, Symbol, text

DATA_OFFSET = object.__basicsize__

_BRIDGE = """\
#include "net.c"

#define BRIDGE_DATA(id) (*(void **)((id) + {data_offset}))

static inline int64_t bridge_min(int64_t a, int64_t b) {{ return a < b ? a : b; }}
/* Rounds down, as in `ir.sizes`. */
static inline int64_t bridge_div(int64_t a, int64_t b) {{ return b ? a / b - (a % b < 0) : a; }}

size_t bridge_model_bytes(void) {{ return sizeof(net_model); }}

/* The words are two addresses, the ids of the inputs and the outputs, and the given sizes. The
 * second address is for the sizes of the outputs' axes that vary. */
int bridge_run(const size_t *words)
{{
    size_t measured[{measured} + 1] = {{0}};
    int64_t *axes = (int64_t *)words[1];
    const int status = net_run({arguments});
{axes}
    (void)measured, (void)axes;
    return status;
}}
"""


def bridge(model: Model) -> str:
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
