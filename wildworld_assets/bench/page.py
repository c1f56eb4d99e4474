"""Writing the results: every format of the table, and a page of each row's clips, worst first."""

from urllib.parse import quote

import numpy as np

from wildworld_assets.bench.clip_sets import Json, write_if_changed
from wildworld_assets.bench.formats import latex, markdown, segments_csv, table_csv
from wildworld_assets.bench.measurer import RESULTS
from wildworld_assets.bench.memory import SCORES_KEY
from wildworld_assets.bench.metrics import METRICS, TRUE_VIDEO
from wildworld_assets.bench.results import summarise
from wildworld_assets.bench.sheets import notes, sheets
from wildworld_assets.errors import UsageError
from wildworld_assets.output.folder import Output
from wildworld_assets.output.receipts import encode_document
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


RESULTS_KEY, PAGE_KEY = f"{RESULTS}/results.json", f"{RESULTS}/report.html"
_FORM_KEY = f"{RESULTS}/segments.csv"


def _is_filled_in(out: Output) -> bool:
    """Verdicts typed straight into the form must not be written over."""
    try:
        _, *lines = out.store.read(_FORM_KEY).strip().splitlines() or [b""]
    except FileNotFoundError:
        return False
    return not all(line.endswith(b",") for line in lines)


def update_results(out: Output) -> Json:
    if (scores := out.read_document(SCORES_KEY)) is None:
        raise UsageError("nothing has been scored yet. Run `wildworld bench score`.")
    results = summarise(scores)
    texts = {
        f"{RESULTS}/table.md": markdown(results),
        f"{RESULTS}/table.tex": latex(results),
        f"{RESULTS}/table.csv": table_csv(results),
        PAGE_KEY: render_page(results, scores),
    }
    if not _is_filled_in(out):
        texts[_FORM_KEY] = segments_csv(scores)
    for key, text in texts.items():
        write_if_changed(out.store, key, text.encode())
    write_if_changed(out.store, RESULTS_KEY, encode_document(results, indent=True))
    return results
