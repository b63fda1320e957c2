"""The header: the interface that a C program sees."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnkiln.backend.c import syntax
from nnkiln.backend.package.conversions import conversions, labelled_endpoints
from nnkiln.backend.package.status import MEANINGS
from nnkiln.backend.package.unit import Unit, indented
from nnkiln.formats import saved_state

_CONVERSIONS = """
/* Convert `count` elements to and from float, by x = scale * (q - zero_point). Quantising rounds
 * halves away from zero, saturates, and turns NaN into the zero point. */
"""


def header(unit: Unit) -> str:
    last = unit.statuses[-1]
    statuses = (
        f"{unit.macro(s.name)} = {s.value}{',' * (s != last)} {syntax.comment(MEANINGS[s])}"
        for s in unit.statuses
    )
    prototypes = "\n".join(f"{function.signature};" for function in conversions(unit))
    variants = ", ".join(f"{at} {each.name}" for at, each in enumerate(unit.program.variants))
    return unit.fill(
        "net.h",
        banner=unit.banner,
        constants="\n".join(_constants(unit)),
        statuses=indented(statuses),
        params=(
            "The weights are in the program: pass NULL and 0 for the parameters."
            if unit.embed
            else f"`params` is all of {unit.name}.params, in RAM, mapped or in flash."
        ),
        run=unit.run_signature,
        thread_includes=unit.if_threaded("thread_includes.h"),
        variant=variants and f"    int variant; /* for this processor: {variants} */",
        thread_members=unit.if_threaded("thread_members.h"),
        threads=unit.if_threaded("threads.h"),
        conversions=prototypes and f"{_CONVERSIONS}{prototypes}",
    )


def _constants(unit: Unit) -> Iterator[str]:
    preamble, description = unit.layout.preamble, unit.layout.description
    arguments = iter(unit.program.arguments)

    def define(suffix: str, value: object, note: str = "") -> str:
        return f"#define {unit.macro(suffix)} {value} {note and syntax.comment(note)}".rstrip()

    state_bytes = saved_state.HEADER.size + sum(state.bytes for state in description.states)
    yield define("ALIGN", description.alignment, "of the parameters and the arena")
    yield define("ARENA_BYTES", description.arena_bytes, "all working memory, state included")
    yield define("PARAMS_BYTES", 0 if unit.embed else preamble.total_bytes)
    yield define("STATE_BYTES", state_bytes, "of a saved state")
    yield define("MODEL_HASH", f"{preamble.model_hash:#010x}u")
    yield define("INPUTS", len(description.inputs))
    yield define("OUTPUTS", len(description.outputs))

    for label, endpoint in labelled_endpoints(unit):
        stem, axes = label.upper(), ", ".join(map(str, endpoint.axes))
        about = f"{next(arguments).name}: '{endpoint.name}', {endpoint.dtype}[{axes}]"
        yield ""
        yield syntax.comment(
            about + ("; these are its largest sizes" if any(endpoint.formulas) else "")
        )
        yield define(f"{stem}_RANK", len(endpoint.shape))
        yield define(f"{stem}_SHAPE", f"{{{', '.join(map(str, endpoint.shape or (1,)))}}}")
        yield define(f"{stem}_ELEMENTS", endpoint.elements)
        yield define(f"{stem}_BYTES", endpoint.bytes)
        if endpoint.scale:
            scale = np.format_float_scientific(np.float32(endpoint.scale), trim="0")
            yield define(f"{stem}_SCALE", f"{scale}f")
            yield define(f"{stem}_ZERO_POINT", f"({endpoint.zero_point})")

    model = unit.program.model
    for number, symbol in enumerate((*model.given_sizes, *model.measured_sizes)):
        role = "you choose" if symbol in model.given_sizes else "the run measures and stores there"
        yield ""
        yield syntax.comment(f"{next(arguments).name}: the size '{symbol.name}', which {role}")
        yield define(f"SIZE{number}_MIN", symbol.bounds[0])
        yield define(f"SIZE{number}_MAX", symbol.bounds[1])
