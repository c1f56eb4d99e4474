"""From the scores of single clips to the table's means and intervals."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, get_args

import numpy as np

from wildworld_assets.curation.timeline import CLIP_FPS
from wildworld_assets.dataset.camera import CLIP_SIZE
from wildworld_assets.sources.description import Category
from wildworld_assets.wildbench.manifest import HALVES, OTHER
from wildworld_assets.wildbench.metrics.action_following import estimate
from wildworld_assets.wildbench.metrics.catalog import (
    CAMERA_METRICS,
    CURVE_FRAMES,
    FRECHET,
    FROZEN_FRAME,
    METRICS,
    QUALITY_METRICS,
    REFERENCES,
    TRUE_VIDEO,
    MetricColumn,
    metrics_in,
)
from wildworld_assets.wildbench.metrics.perceptual import ENOUGH_CLIPS

Json = dict[str, Any]

# With fewer, a metric's failure to tell two videos apart may be the clips'.
_ENOUGH_CLIPS_TO_JUDGE = 5
_SCORED_WITHOUT = "it was scored without this metric: name it again"
_NO_TRUTH = {
    "state_alignment": "no clip starts with a joint in view",
    **dict.fromkeys(CAMERA_METRICS, "no clip has a known camera"),
}


def _values(score: Json, metric: str) -> list[float]:
    """What one clip adds to a mean: a value for each segment, or one for the clip, or none."""
    if metric == "action_following":
        return [100.0 * (verdict or 0) for verdict in score["verdicts"]]
    return [] if score["values"].get(metric) is None else [score["values"][metric]]


def _estimate_of(row: Json, metric: str, scores: Json, by_clip: list[list[float]]) -> Json | None:
    mean = estimate(by_clip)
    return mean and _with_source(mean, row, metric, scores)


def _with_source(mean: Json, row: Json, metric: str, scores: Json) -> Json:
    backend = row["backends"][metric]
    as_in_paper = (
        metrics_in(scores)[metric].is_paper_tool(backend)
        and tuple(scores["manifest"]["size"]) == CLIP_SIZE
        and (metric not in CAMERA_METRICS or scores["alignment"] == "first_frame")
    )
    return mean | {"backend": backend, "paper_protocol": as_in_paper}


def _metrics(row: Json, scores: Json, half: str | None = None) -> Json:
    chosen = [
        s for s, clip in zip(row["clips"], scores["clips"], strict=True) if half in (None, clip["half"])
    ]
    return {
        metric: _estimate_of(row, metric, scores, [_values(score, metric) for score in chosen])
        if metric in row["backends"]
        else None
        for metric in metrics_in(scores)
    }


def _by_category(row: Json, scores: Json) -> Json:
    def estimate_of(category: str | None) -> Json | None:
        by_clip = [
            [
                value
                for value, segment in zip(_values(score, "action_following"), clip["segments"], strict=True)
                if segment["category"] == category
            ]
            for score, clip in zip(row["clips"], scores["clips"], strict=True)
        ]
        return _estimate_of(row, "action_following", scores, by_clip)

    categories = (*get_args(Category), None) if "action_following" in row["backends"] else ()
    return {category or "uncategorised": found for category in categories if (found := estimate_of(category))}


def _frechet(row: Json, scores: Json) -> Json:
    """It is one value for all the clips together, and too biased for a bootstrap to give its interval."""
    if not row.get(FRECHET) or FRECHET not in row["backends"]:
        return {}
    mean = {"value": row[FRECHET]["value"], "low": None, "high": None, "count": len(row["clips"])}
    return {
        FRECHET: _with_source(mean, row, FRECHET, scores)
        | {"too_few_clips": len(row["clips"]) < ENOUGH_CLIPS}
    }


def _curves(row: Json) -> Json:
    by_clip = [score.get("curves", {}) for score in row["clips"]]
    curves = {name: np.mean([curves[name] for curves in by_clip], axis=0) for name in by_clip[0]}
    if row.get(FRECHET):
        curves[FRECHET] = row[FRECHET]["curve"]
    return {
        name: {
            "seconds": [frame / CLIP_FPS for frame in CURVE_FRAMES[name]],
            "values": np.round(curve, 5).tolist(),
        }
        for name, curve in curves.items()
        if name in row["backends"]
    }


def _row(row: Json, scores: Json) -> Json:
    metrics, halves = (
        _metrics(row, scores) | _frechet(row, scores),
        {clip["half"] for clip in scores["clips"]},
    )
    reasons = _NO_TRUTH | row["unavailable"]
    return {
        "manifest_hash": scores["manifest"]["hash"],
        "clips": len(row["clips"]),
        "missing": sum(not score["has_video"] for score in row["clips"]),
        "judge_failures": sum(score["judge_failures"] for score in row["clips"]),
        "metrics": metrics,
        "unavailable": {
            metric: reasons.get(metric, _SCORED_WITHOUT) for metric, mean in metrics.items() if mean is None
        },
        "by_half": {half: _metrics(row, scores, half) for half in (*HALVES, OTHER) if half in halves},
        "curves": _curves(row),
        "by_category": _by_category(row, scores),
        "problems": [
            {"clip_id": score["clip_id"], "problem": problem}
            for score in row["clips"]
            for problem in score["problems"]
        ],
    }


def _difference(first: Json, second: Json, metric: str, scores: Json) -> Json | None:
    """Clip by clip. Scores from two backends differ by the backends too, so they get none."""
    if metric not in first["backends"] or first["backends"][metric] != second["backends"].get(metric):
        return None
    return _estimate_of(first, metric, scores, _gaps(first, second, metric))


def _gaps(first: Json, second: Json, metric: str) -> list[list[float]]:
    return [
        [a - b for a, b in zip(_values(one, metric), _values(other, metric), strict=True)]
        for one, other in zip(first["clips"], second["clips"], strict=True)
    ]


def _cannot_tell(metric: MetricColumn, rows: dict[str, Json], scores: Json) -> bool:
    """Unless the interval of the true video's lead over the frozen frame, clip by clip, is beyond 0."""
    true, frozen = (rows[name]["metrics"][metric.name] for name in REFERENCES)
    if not (true and frozen) or metric.name in QUALITY_METRICS:
        return False
    if metric.name == FRECHET:
        return bool(frozen["value"] <= true["value"])
    lead = estimate(_gaps(scores["rows"][TRUE_VIDEO], scores["rows"][FROZEN_FRAME], metric.name))
    if lead is None or lead["low"] is None:
        return True
    return bool(lead["high"] >= 0 if metric.lower_is_better else lead["low"] <= 0)


def _why_blind(metric: MetricColumn, rows: dict[str, Json]) -> str | None:
    """For a metric that cannot tell the true video from a frozen frame: the evidence, if there is enough."""
    true, frozen = (rows[name]["metrics"][metric.name] for name in REFERENCES)
    lead = (true["value"] - frozen["value"]) * (-1 if metric.lower_is_better else 1)
    if metric.name not in METRICS or (lead >= 0 and rows[TRUE_VIDEO]["clips"] < _ENOUGH_CLIPS_TO_JUDGE):
        return None
    return (
        "on these clips it cannot tell the true video from a frozen frame, which get "
        f"{metric.text(true['value'])} and {metric.text(frozen['value'])}"
    )


def _without(row: Json, reasons: dict[str, str], true_row: Json) -> Json:
    """A stored row less those metrics. One from another backend than the true video's has not been shown to fail."""
    gone = {m: why for m, why in reasons.items() if row["backends"].get(m) == true_row["backends"][m]}
    return row | {
        "backends": {metric: backend for metric, backend in row["backends"].items() if metric not in gone},
        "unavailable": row["unavailable"] | gone,
    }


def _differences(scores: Json) -> Iterator[Json]:
    rows = scores["rows"]
    models = [name for name in rows if name not in REFERENCES]
    for first, second in combinations([*models, FROZEN_FRAME], 2):
        metrics = {
            metric: _difference(rows[first], rows[second], metric, scores) for metric in metrics_in(scores)
        }
        yield {"first": first, "second": second, "metrics": metrics}


def summarise(scores: Json) -> Json:
    """`results.json`, from `scores.json`."""
    references = {name: _row(scores["rows"][name], scores) for name in REFERENCES}
    weak = [metric for metric in metrics_in(scores).values() if _cannot_tell(metric, references, scores)]
    blind = {metric.name: why for metric in weak if (why := _why_blind(metric, references))}
    stored = scores["rows"]
    scores = scores | {
        "rows": {name: _without(row, blind, stored[TRUE_VIDEO]) for name, row in stored.items()}
    }
    rows = {name: _row(row, scores) for name, row in scores["rows"].items()}
    set_aside = scores.get("set_aside", {})
    return {
        **{key: scores[key] for key in ("manifest", "alignment", "agreement", "judge_outage")},
        "models": {name: row for name, row in rows.items() if name not in REFERENCES},
        "references": {name: rows[name] for name in REFERENCES},
        "added_metrics": scores.get("added_metrics", {}),
        "cannot_tell_models_apart": [metric.name for metric in weak],
        "set_aside": sorted(set_aside),
        "trained_on_these_clips": {
            name: scored["leak"]
            for name, scored in set_aside.items()
            if scored.get("leak_on") == scores["manifest"]["hash"]
        },
        "differences": list(_differences(scores)),
    }
