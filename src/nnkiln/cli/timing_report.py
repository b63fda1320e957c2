"""What `nnkiln bench` prints."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.cli import layer_table
from nnkiln.cli.report import table
from nnkiln.driver.measurement import Measurement


def as_text(result: Measurement) -> str:
    peak, steps = result.peak_macs_per_second, result.steps
    total = sum(step.seconds for step in steps)

    def rates(macs: int, seconds: float) -> tuple[str, str]:
        rate = macs / seconds if seconds else 0
        return (f"{rate / 1e9:.1f}", f"{rate / peak:.0%}") if rate else ("", "")

    def figures(numbers: Sequence[int]) -> Sequence[str]:
        seconds = sum(steps[at].seconds for at in numbers)
        time = (duration(seconds), f"{seconds / (total or 1):.1%}") if numbers else ("", "")
        return (*time, *rates(sum(steps[at].macs for at in numbers), seconds))

    latency = ", ".join(f"{name} {duration(t)}" for name, t in result.latency_seconds.items())
    rate, share = rates(sum(step.macs for step in steps), result.latency_seconds["p50"])
    summary = (
        ("target", f"{result.target}, {result.threads} thread{'s' * (result.threads > 1)}"),
        ("latency", f"{latency} ({result.runs:,} runs)"),
        ("peak", f"{peak / 1e9:.1f} GMAC/s in float"),
        ("reached", f"{rate} GMAC/s, {share} of the peak" if rate else "no multiply-accumulates"),
    )
    rows = [
        ("layers and their steps", "time", "share", "GMAC/s", "of peak"),
        *(row.cells for row in layer_table.rows(result.layers, steps, figures)),
    ]
    return f"{table(summary, '<<')}\n\n{table(rows, '<>>>>')}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
