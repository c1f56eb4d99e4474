"""report.html: the tables, then each row's clips beside the true ones, worst first."""

from urllib.parse import quote

import numpy as np

from wildworld_assets.bench.metrics import METRICS, TRUE_VIDEO
from wildworld_assets.bench.results import Json
from wildworld_assets.bench.sheets import notes, sheets
from wildworld_assets.pages import page_templates

_PLOT_SIDE, _PLOT_MARGIN = 100, 8

_TEMPLATES = page_templates("wildworld_assets.bench")


def _worst_first(score: Json) -> tuple[bool, float, float]:
    alignment = score["values"]["state_alignment"]
    return score["has_video"], 101 if alignment is None else alignment, -(score["values"]["ate"] or 0)


def _plot(paths: Json) -> Json | None:
    """Both paths from above, at one scale, with the first frame's view pointing up."""
    if not paths:
        return None
    points = np.array([paths["true"], paths["estimated"]]) * [1, -1]
    low, high = points.min(axis=(0, 1)), points.max(axis=(0, 1))
    per_unit = (_PLOT_SIDE - 2 * _PLOT_MARGIN) / ((high - low).max() or 1)
    true, estimated = ((points - (low + high) / 2) * per_unit + _PLOT_SIDE / 2).round(1).tolist()
    return {"true": true, "estimated": estimated, "side": f"{_PLOT_SIDE / per_unit:.3g}"}


def _card(score: Json, clip: Json, true: Json) -> Json:
    values = [(metric, score["values"].get(metric.name)) for metric in METRICS.values()]
    return {
        "clip_id": score["clip_id"],
        "half": clip["half"].replace("_", "-"),
        "figures": [(metric.heading, metric.text(value)) for metric, value in values if value is not None],
        "problems": score["problems"],
        "videos": [shown["preview"] and quote(shown["preview"]) for shown in (true, score)],
        "plot": _plot(score["paths"]),
        "segments": list(zip(clip["segments"], score["verdicts"] or (), strict=False)),
    }


def render_page(results: Json, scores: Json) -> str:
    cards = {}
    for name, row in scores["rows"].items():
        clips = zip(row["clips"], scores["clips"], scores["rows"][TRUE_VIDEO]["clips"], strict=True)
        cards[name] = [_card(*clip) for clip in sorted(clips, key=lambda clip: _worst_first(clip[0]))]
    template = _TEMPLATES.get_template("report.html.jinja")
    return template.render(sheets=sheets(results), notes=notes(results), cards=cards)
