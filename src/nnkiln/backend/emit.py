"""Turns a plan into C: lowers it to the kernel IR, runs that IR's passes, and prints it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

from nnkiln.backend.c import dialect
from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.c.printer import Printer
from nnkiln.backend.c.units import Architecture, Code, Section
from nnkiln.backend.kernel.lower_program import ENTRY, arguments_of, lower_entry, lower_kernels
from nnkiln.backend.kernel.nodes import Module
from nnkiln.backend.kernel.passes.dead_code import remove_dead_code
from nnkiln.backend.kernel.passes.merge import merge_alike
from nnkiln.backend.kernel.passes.multiversion import dispatcher, prefixed
from nnkiln.backend.kernel.passes.outline import outline_tasks
from nnkiln.backend.kernel.verifier import verify
from nnkiln.backend.plan.plan import Plan
from nnkiln.backend.plan.schedule import Schedule
from nnkiln.targets import Target


class Argument(NamedTuple):
    """A parameter of `run_steps`, and of the public function around it."""

    c_type: str
    """Such as `const float *`."""
    name: str


@dataclass(frozen=True, kw_only=True)
class Program(Plan):
    """A plan with its code: all that a package is made from."""

    code: str
    """Includes, helpers and kernels, all static, ending in the function

        static int run_steps(const unsigned char *weights, unsigned char *arena, <arguments>)

    It gives 0, or `NK_` and the name of an `ops.Fault`; the file that holds it defines those,
    and `NK_STEP(number, call)`, which goes around each step unless there are `variants`.
    The caller has checked the given sizes against their bounds.

    With more than one thread, `nk_threads *threads` follows `arena`, and the file also defines

        void nk_parallel_for(nk_threads *, void (*task)(void *, int part), void *frame, int parts)

    which returns once `task` has run for each part. There are at most `options.threads` parts.
    """
    arguments: tuple[Argument, ...]
    """Inputs, outputs, `model.given_sizes` (`size_t`), then `model.measured_sizes` (`size_t *`)."""
    names: frozenset[str] = frozenset()
    """The functions and types that `code` defines."""
    parts: Code | None = None
    """`code` in a form that can be split into translation units."""
    variants: tuple[Target, ...] = ()
    """The targets that `code` holds, if it picks one at run time. `run_steps` then takes the number
    of one as its first argument."""
    modules: tuple[tuple[Module, Helpers], ...] = ()
    """What each target's code was printed from."""


class _Variant(NamedTuple):
    target: Target
    module: Module
    helpers: Helpers
    section: Section | None
    """None if the target lacks an instruction that the module uses."""


def emit(plan: Plan, observe: Callable[[str, Module], None] | None = None) -> Program:
    """`observe` sees each module as it is lowered, and after the passes."""
    has_variants, variants = len(plan.schedules) > 1, list[_Variant]()
    for schedule in plan.schedules:
        module = _optimized(schedule, plan, observe or (lambda name, module: None))
        if has_variants:
            variants += _worth_keeping(schedule, module)
        else:
            variants.append(_printed(schedule, module, plan.target))
    printer, architectures = Printer(Helpers(plan.target.isa)), []
    for name, group in itertools.groupby(variants, lambda x: x.target.isa.architecture):
        own, choice = list(group), ""
        if has_variants:
            assert not own[-1].target.isa.features, "the last variant has to run everywhere"
            entries = [variant.module.functions[-1] for variant in own]
            choice = printer.function(dispatcher(ENTRY, entries, variants.index(own[0])), "static")
        architectures.append(Architecture(name, [x.section for x in own if x.section], choice))
    code = Code(architectures)
    return Program(
        **{field.name: getattr(plan, field.name) for field in fields(plan)},
        code=str(code),
        parts=code,
        arguments=tuple(
            Argument(printer.print.type(x.type), x.name) for x in arguments_of(plan.model)
        ),
        names=frozenset((ENTRY, *(name for variant in variants for name in _names(variant)))),
        variants=tuple(variant.target for variant in variants) if has_variants else (),
        modules=tuple((variant.module, variant.helpers) for variant in variants),
    )


def _optimized(schedule: Schedule, plan: Plan, observe: Callable[[str, Module], None]) -> Module:
    # Each variant has steps of its own, so a step's number would mean nothing.
    entry = lower_entry(schedule, plan.model, plan.options, has_hooks=len(plan.schedules) == 1)
    kernels = tuple(lower_kernels(schedule))
    observe("lowered", Module((*kernels, entry)))
    kernels = tuple(map(remove_dead_code, kernels))
    if schedule.targets[0].machine.small_code:
        kernels = tuple(merge_alike(kernels))
    module = outline_tasks(Module((*kernels, entry)), plan.options.threads)
    observe("kernels", module)
    verify(module)
    return module


def _printed(schedule: Schedule, module: Module, target: Target, prefix: str = "") -> _Variant:
    module, helpers = prefixed(module, prefix) if prefix else module, Helpers(target.isa, prefix)
    pieces = list(Printer(helpers).module(module, {prefix + x.name for x in schedule.kernels}))
    if prefix and None in helpers.sources():
        return _Variant(target, module, helpers, None)
    preamble = dialect.preamble(target, helpers.words(), schedule.quantizes, schedule.has_doubles)
    section = Section([*preamble, *helpers.definitions()], pieces, target if prefix else None)
    return _Variant(target, module, helpers, section)


def _worth_keeping(schedule: Schedule, module: Module) -> Iterator[_Variant]:
    """The targets that can run the module, less any that does it just as a later one does."""
    printed = (
        _printed(schedule, module, x, f"{x.name.replace('-', '_')}_") for x in schedule.targets
    )
    able = [variant for variant in printed if variant.section]
    sources = [variant.helpers.sources() for variant in able]
    return (variant for at, variant in enumerate(able) if sources[at] not in sources[at + 1 :])


def _names(variant: _Variant) -> Iterator[str]:
    yield from (function.name for function in variant.module.functions)
    yield from (variant.helpers.prefix + name for name in variant.helpers.needed())
