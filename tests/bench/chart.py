"""The README's chart: speedups over other transports, including slowdowns."""

from __future__ import annotations

import math
from xml.sax.saxutils import escape

ROW_HEIGHT_PX, LABEL_WIDTH_PX, PX_PER_DOUBLING = 22, 400, 70
# The benchmark rows, each with a baseline: the best case, ordinary memory, and real programs.
ROWS = (
    ("64 KiB sends, mapped", "UCX"),
    ("1 MiB sends, mapped", "UCX"),
    ("8 B writes, mapped", "UCX"),
    ("8 B send, one way", "UCX"),
    ("8 B sends, posted singly", "UCX"),
    ("64 KiB sends, ordinary memory", "UCX"),
    ("1 MiB sends, ordinary memory", "UCX"),
    ("Valkey SET -c 1", "TCP"),
    ("Valkey SET -c 1", "Unix socket"),
    ("Valkey SET -c 50", "TCP"),
    ("Valkey SET -c 50", "Unix socket"),
    ("Valkey SET -c 8 -d 65536", "TCP"),
    ("libfabric rdm, 64 B, one way", "TCP"),
    ("NIXL write, 1,024 x 4,096 B", "TCP"),
    ("Mooncake write, 64 x 1,048,576 B", "TCP"),
)


def draw_chart(speedups: dict[str, float]) -> str:
    """The axis is logarithmic, so that reciprocal ratios have bars of equal length."""
    lengths = {title: PX_PER_DOUBLING * math.log2(ratio) for title, ratio in speedups.items()}
    axis = LABEL_WIDTH_PX + 10 - min(0, *lengths.values())
    width, height = (
        axis + max(PX_PER_DOUBLING, *lengths.values()) + 60,
        ROW_HEIGHT_PX * (len(lengths) + 2),
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"',
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{axis:.0f}" y="18" text-anchor="middle" font-weight="bold">',
        "Times as fast</text>",
    ]
    for row, (title, length) in enumerate(lengths.items()):
        top, colour = ROW_HEIGHT_PX * row + 30, "#2a7ab0" if length >= 0 else "#c8553d"
        parts += [
            f'<text x="{LABEL_WIDTH_PX}" y="{top + 13}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{axis + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}"',
            f'height="16" fill="{colour}"/>',
            f'<text x="{axis + max(length, 0) + 6:.0f}" y="{top + 13}">',
            f"{speedups[title]:.2f}</text>",
        ]
    return "\n".join(
        [*parts, f'<path d="M{axis:.0f} 26V{height - 14}" stroke="black"/>', "</svg>\n"]
    )
