"""What `nnkiln bench` prints."""

from __future__ import annotations

from nnkiln.cli.report import table, tensors
from nnkiln.driver.measurement import Measurement


def as_text(result: Measurement) -> str:
    peak, steps = result.peak_macs_per_second, result.steps
    total = sum(step.seconds for step in steps)

    def rates(macs: int, seconds: float) -> tuple[str, str]:
        rate = macs / seconds if seconds else 0
        return (f"{rate / 1e9:.1f}", f"{rate / peak:.0%}") if rate else ("", "")

    latency = ", ".join(f"{name} {duration(t)}" for name, t in result.latency_seconds.items())
    rate, share = rates(sum(step.macs for step in steps), result.latency_seconds["p50"])
    summary = (
        ("target", f"{result.target}, {result.threads} thread{'s' * (result.threads > 1)}"),
        ("latency", f"{latency} ({result.runs:,} runs)"),
        ("peak", f"{peak / 1e9:.1f} GMAC/s in float"),
        ("reached", f"{rate} GMAC/s, {share} of the peak" if rate else "no multiply-accumulates"),
    )
    rows = [("step", "operation", "result", "time", "share", "GMAC/s", "of peak", "layers")]
    for number, step in enumerate(steps):
        what = (str(number), step.operation, tensors(step.results))
        time = (duration(step.seconds), f"{step.seconds / (total or 1):.1%}")
        rows.append((*what, *time, *rates(step.macs, step.seconds), ", ".join(step.layers)))
    return f"{table(summary, '<<')}\n\n{table(rows, '><<>>>><')}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
