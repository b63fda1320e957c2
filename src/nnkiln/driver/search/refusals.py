"""Says why no plan fits a budget: what the smallest takes, which layer is to blame, what to try."""

from __future__ import annotations

from collections.abc import Iterator

from nnkiln.backend.package.footprint import Flash, ram
from nnkiln.backend.package.unit import Unit
from nnkiln.driver.options import Options
from nnkiln.formats.nnmp.description import Description
from nnkiln.formats.nnmp.layers import layers_of
from nnkiln.support.errors import NnkilnError


def too_much_ram(smallest: Unit, budget: Options) -> NnkilnError:
    about, needed = smallest.layout.description, ram(smallest)
    ways = ["--inputs-in-arena"] * bool(needed.inputs)
    ways += ["lower bounds with --dim"] * bool(about.given_sizes)
    ways += ["`nnkiln quantize`"] * _has_float_products(about)
    return NnkilnError(
        f"the model needs {needed} of RAM at the least, but --max-ram is {budget.max_ram:,}",
        *_peak(about),
        _advice([*ways, "smaller inputs"]),
    )


def too_much_flash(smallest: Unit, needed: Flash, budget: Options) -> NnkilnError:
    about = smallest.layout.description
    ways = ["--embed"] * (not budget.embed)
    if _has_float_products(about):
        ways += [*["--weights int8"] * (budget.weights == "float32"), "`nnkiln quantize`"]
    ways += ["a larger --max-ram"] * (budget.max_ram is not None)
    return NnkilnError(
        f"the model needs {needed} of flash at the least, but --max-flash is {budget.max_flash:,}",
        *_heaviest(about),
        _advice(ways),
    )


def _advice(ways: list[str]) -> str:
    listed = f"{', '.join(ways)} or " * bool(ways)
    return f"try {listed}a smaller model; `nnkiln inspect` shows every layer"


def _has_float_products(about: Description) -> bool:
    return any(step.macs and step.operands[0].dtype.startswith("float") for step in about.steps)


def _peak(about: Description) -> Iterator[str]:
    """The step of a layer with the most bytes live. Copies and fills share their layer's peak."""
    steps = [(step, layer) for layer in layers_of(about) if layer.name for step in layer.steps]
    if steps:
        number, layer = max(
            steps, key=lambda x: (about.steps[x[0]].live_bytes, about.steps[x[0]].macs)
        )
        step = about.steps[number]
        results = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in step.results)
        yield (
            f"step {number} sets the peak, with {step.live_bytes:,} bytes live: "
            f"{step.operation} to {results}, in {layer.title}"
        )
    if state := sum(region.bytes for region in about.states):
        largest = max(about.states, key=lambda region: region.bytes)
        yield f"the state takes {state:,} bytes, of which '{largest.name}' has {largest.bytes:,}"


def _heaviest(about: Description) -> Iterator[str]:
    sizes = {
        layer.title: sum(
            x.bytes for x in {x for at in layer.steps for x in about.steps[at].parameters}
        )
        for layer in layers_of(about)
        if layer.name
    }
    if any(sizes.values()):
        title = max(sizes, key=sizes.__getitem__)
        yield f"the largest weights, {sizes[title]:,} bytes, are those of {title}"
