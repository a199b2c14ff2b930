"""Draws a comparison as bars: a panel for each testbed, each on its own scale."""

from __future__ import annotations

from html import escape
from statistics import median

from bench.compare.peers import CEILINGS, is_plait
from bench.harness import figure

Rates = dict[str, list[float]]  # each contender's GB/s

MARGIN, NAMES, BARS, FIGURES, ROW, HEAD = 14, 216, 190, 44, 22, 34
PANEL = NAMES + BARS + FIGURES + MARGIN
OURS, PEER, CEILING = "#0b6bcb", "#6e7781", "#d0d7de"
COLUMNS, LINE = 2, 15
LEGEND = (
    "Plait encrypts TCP by default; of the rest, only the sealed pipeline does. Peers are tuned.",
    "Compressed: real bf16 KV values, without loss. All others move random or patterned bytes.",
)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def bar(left: float, top: float, name: str, rates: list[float], scale: float) -> list[str]:
    colour = OURS if is_plait(name) else CEILING if name in CEILINGS else PEER
    weight = ' font-weight="bold"' if is_plait(name) else ""
    low, middle, high = (left + pick(rates) * scale for pick in (min, median, max))
    return [
        text(left - 8, top + 12, name, f' text-anchor="end"{weight}'),
        f'<rect x="{left}" y="{top}" width="{middle - left:.1f}" height="16" fill="{colour}"/>',
        f'<path d="M{low:.1f} {top + 8}H{high:.1f}" stroke="#1f2328"/>',
        text(high + 5, top + 12, figure(median(rates)), weight),
    ]


def panel(left: float, top: float, heading: str, contenders: Rates) -> list[str]:
    scale = BARS / max(map(max, contenders.values()))
    parts = [text(left + NAMES, top + ROW - 8, heading, ' font-weight="bold"')]
    order = sorted(contenders, key=lambda name: (name in CEILINGS, -median(contenders[name])))
    for row, name in enumerate(order, 1):
        parts += bar(left + NAMES, top + row * ROW, name, contenders[name], scale)
    return parts


def plot(title: str, panels: dict[str, Rates]) -> str:
    """The background is white, so that it reads on dark pages too."""
    parts = [text(MARGIN, 22, title, ' font-size="14" font-weight="bold"')]
    top, headings = HEAD, list(panels)
    for first in range(0, len(headings), COLUMNS):
        abreast = headings[first : first + COLUMNS]
        for column, heading in enumerate(abreast):
            parts += panel(MARGIN + column * PANEL, top, heading, panels[heading])
        top += ROW * (1 + max(len(panels[heading]) for heading in abreast)) + MARGIN
    reading = (
        "Pale bars are bare sockets. Each panel has its own scale. Medians; lines span the runs."
    )
    for line in (*LEGEND, reading):
        parts.append(text(MARGIN, top, line, f' font-size="11" fill="{PEER}"'))
        top += LINE
    width = MARGIN + PANEL * COLUMNS
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" '
        f'viewBox="0 0 {width} {top}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{top}" rx="6" fill="#fff"/>',
    ]
    return "\n".join([*frame, *parts, "</svg>\n"])
