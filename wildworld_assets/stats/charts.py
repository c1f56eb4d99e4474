"""The main charts as Markdown, for the Dagster UI."""

import base64
from collections.abc import Sequence
from html import escape
from typing import Any

from wildworld_assets.stats.statistics import action_label

_ROW_PIXELS = 22
_BAR_PIXELS = 200
_BAR_LEFT_PIXELS = 250
_LABEL_CHARACTERS = 36
_MOST_BARS = 12


def _bar_chart(title: str, bars: Sequence[tuple[str, float]]) -> str:
    """An image, so that users' names are never read as Markdown."""
    parts = [f'<text x="8" y="18" font-weight="bold">{title}</text>']
    for row, (label, share) in enumerate(bars[:_MOST_BARS], start=1):
        y, text = 8 + row * _ROW_PIXELS, "".join(filter(str.isprintable, label))[:_LABEL_CHARACTERS]
        parts.append(
            f'<text x="8" y="{y + 12}">{escape(text)}</text>'
            f'<rect x="{_BAR_LEFT_PIXELS}" y="{y}" width="{share * _BAR_PIXELS:.1f}" height="15" fill="#3f7fdb"/>'
            f'<text x="{_BAR_LEFT_PIXELS + 6 + share * _BAR_PIXELS:.1f}" y="{y + 12}">{share:.1%}</text>'
        )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="510" height="{14 + len(parts) * _ROW_PIXELS}" '
        f'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )
    return f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"


def markdown_charts(statistics: dict[str, Any]) -> str:
    def named(entries: list[dict[str, Any]]) -> list[tuple[str, float]]:
        return [(entry["name"] or entry["id"] or "unknown or none", entry["share"]) for entry in entries]

    kept = ("kept", statistics["kept_frames"] / (statistics["recorded_frames"] or 1))
    lost = [(f"lost: {loss['reason']}", loss["share"]) for loss in statistics["loss"] if loss["frames"]]
    charts = {
        "Recorded frames": [kept, *lost],
        **{
            f"Kept frames by {kind}": named(statistics["shares"][kind])
            for kind in ("monster", "weapon", "stage")
        },
        "Commonest actions": [
            (action_label(action, statistics), action["share"]) for action in statistics["actions"]["top"]
        ],
    }
    return "\n\n".join(_bar_chart(title, bars) for title, bars in charts.items())
