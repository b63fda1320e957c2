"""Draws the ratios as bars, on a logarithmic axis."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape

_LABELS, _PLOT, _MARGIN, _TOP, _ROW = 220, 480, 50, 56, 20
_AHEAD, _BEHIND = "#2a6fb0", "#c8562b"


def as_svg(title: str, ratios: Mapping[str, float]) -> str:
    rows = sorted(ratios.items(), key=lambda row: -row[1])
    low = min(0, math.floor(math.log2(rows[-1][1])))
    high = max(1, math.ceil(math.log2(rows[0][1])))
    width, bottom = _LABELS + _PLOT + _MARGIN, _TOP + _ROW * len(rows)

    def x_of(ratio: float) -> float:
        return round(_LABELS + _PLOT * (math.log2(ratio) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-size="14" font-weight="bold">{escape(title)}</text>',
    ]
    for power in range(low, high + 1):
        x, colour = x_of(2**power), "#ddd" if power else "#333"
        parts.append(f'<path d="M{x} {_TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{_TOP - 10}" text-anchor="middle">{2**power:g}x</text>')
    for number, (name, ratio) in enumerate(rows):
        y, (start, end) = _TOP + _ROW * number, sorted((x_of(1), x_of(ratio)))
        colour = _AHEAD if ratio >= 1 else _BEHIND
        parts += (
            f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{start} {y + 9}H{end}" stroke="{colour}" stroke-width="14"/>',
            f'<text x="{end + 4:.1f}" y="{y + 13}">{ratio:.2f}</text>',
        )
    return "\n".join((*parts, "</svg>\n"))
