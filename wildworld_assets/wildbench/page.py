"""Writing the results: every format of the table, and a page of each row's clips, worst first."""

from functools import partial
from urllib.parse import quote

import numpy as np

from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.report.page import page_templates
from wildworld_assets.storage.documents import encode_document
from wildworld_assets.wildbench.clip_folder import MANIFEST_KEY
from wildworld_assets.wildbench.inputs import Json, write_if_changed
from wildworld_assets.wildbench.measurer import RESULTS
from wildworld_assets.wildbench.metrics.catalog import FIDELITY, METRICS, TRUE_VIDEO, MetricColumn
from wildworld_assets.wildbench.results import summarise
from wildworld_assets.wildbench.stored_scores import SCORES_KEY
from wildworld_assets.wildbench.tables import (
    all_rows,
    latex,
    markdown,
    marks_of,
    notes,
    score_tables,
    segments_csv,
    table_csv,
)

_PLOT_SIDE, _PLOT_MARGIN = 100, 8
_CHART_SIZE = 200, 110
_HUE_STEP_DEGREES = 137

_ABBREVIATIONS = {
    "MS": "Motion smoothness",
    "DD": "Dynamic degree",
    "AQ": "Aesthetic quality",
    "IQ": "Image quality",
    "ATE": "Absolute trajectory error",
    "RPE": "Relative pose error",
    "ATE°": "Absolute rotation error, in degrees",
    "RPE°": "Relative rotation error, in degrees",
    "PSNR": "Peak signal-to-noise ratio",
    "Control": "Control: PSNR gained from the clip's own conditions",
    "SSIM": "Structural similarity",
}

_TEMPLATES = page_templates("wildworld_assets.wildbench")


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


def _chart(metric: MetricColumn, results: Json) -> Json | None:
    """Each row's curve. The true video's is the best value throughout, and would flatten the others."""
    rows = {name: row for name, row in all_rows(results).items() if name != TRUE_VIDEO}
    curves = {name: row["curves"][metric.name] for name, row in rows.items() if metric.name in row["curves"]}
    if not curves:
        return None
    low, high = (end(end(curve["values"]) for curve in curves.values()) for end in (min, max))
    lines = []
    for name, curve in curves.items():
        across = np.divide(curve["seconds"], curve["seconds"][-1])
        down = (high - np.array(curve["values"])) / (high - low or 1)
        points = (np.column_stack([across, down]) * _CHART_SIZE).round(1).tolist()
        lines.append(
            {"name": name, "points": points, "hue": list(rows).index(name) * _HUE_STEP_DEGREES % 360}
        )
    return {
        "title": _in_words(metric) + marks_of(metric, results),
        "low": metric.text(low),
        "high": metric.text(high),
        "lines": lines,
    }


def _in_words(metric: MetricColumn) -> str:
    return _ABBREVIATIONS.get(metric.heading, metric.heading)


def _card(score: Json, clip: Json, true: Json, *, unavailable: Json) -> Json:
    values = [
        (metric, score["values"].get(name)) for name, metric in METRICS.items() if name not in unavailable
    ]
    compared = [true] if score is true else [true, score]
    return {
        "clip_id": score["clip_id"],
        "half": clip["half"].replace("_", "-"),
        "figures": [(_in_words(metric), metric.text(value)) for metric, value in values if value is not None],
        "problems": score["problems"],
        "videos": [shown["preview"] and quote(shown["preview"]) for shown in compared],
        "plot": _plot(score["paths"]),
        "segments": list(zip(clip["segments"], score["verdicts"] or (), strict=False)),
    }


def render_page(results: Json, scores: Json) -> str:
    """The text of the benchmark's report.html, from results.json and scores.json."""
    cards = {}
    # The true video is last, since it has nothing to be compared with.
    for name, row in sorted(scores["rows"].items(), key=lambda item: item[0] == TRUE_VIDEO):
        clips = zip(row["clips"], scores["clips"], scores["rows"][TRUE_VIDEO]["clips"], strict=True)
        card = partial(_card, unavailable=all_rows(results)[name]["unavailable"])
        cards[name] = [card(*clip) for clip in sorted(clips, key=lambda clip: _worst_first(clip[0]))]
    template = _TEMPLATES.get_template("report.html.jinja")
    charts = [chart for metric in FIDELITY if (chart := _chart(metric, results))]
    return template.render(
        sheets=score_tables(results),
        notes=notes(results),
        is_out_of_date=results.get("out_of_date"),
        abbreviations=_ABBREVIATIONS,
        charts=charts,
        cards=cards,
    )


RESULTS_KEY, PAGE_KEY = f"{RESULTS}/results.json", f"{RESULTS}/report.html"
_FORM_KEY = f"{RESULTS}/segments.csv"


def _is_filled_in(out: Output) -> bool:
    """Verdicts typed straight into the form must not be written over."""
    try:
        _, *lines = out.store.read(_FORM_KEY).strip().splitlines() or [b""]
    except FileNotFoundError:
        return False
    return not all(line.endswith(b",") for line in lines)


def _is_out_of_date(out: Output, scored_on: Json) -> bool:
    """A frozen manifest is not meant to follow the dataset."""
    current = out.read_document(MANIFEST_KEY)
    return bool(current and not scored_on["name"] and scored_on["hash"] != current["hash"])


def mark_results(out: Output) -> None:
    """Makes the results, if there are any, say whether their clips are still the dataset's."""
    results = out.read_document(RESULTS_KEY)
    has_changed = results and results.get("out_of_date", False) != _is_out_of_date(out, results["manifest"])
    if has_changed and out.store.info(SCORES_KEY):
        update_results(out)


def update_results(out: Output) -> Json:
    """Writes OUT/bench_results from the latest scores, and gives results.json."""
    if (scores := out.read_document(SCORES_KEY)) is None:
        raise UsageError("nothing has been scored yet. Run `wildworld bench score`.")
    results = summarise(scores) | {"out_of_date": _is_out_of_date(out, scores["manifest"])}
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
