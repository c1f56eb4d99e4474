"""The paper's section 3.4 and the loss at each stage, from the sessions' tallies, with charts for the UI."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import polars as pl

from wildworld_assets.curation.filters import REASONS
from wildworld_assets.tables.curation import SESSION_SUMMARIES

Json = dict[str, Any]
TOP_ACTIONS = 150
LOSS_STAGES = {
    **dict.fromkeys(("damaged_video", "unreadable_code", "no_depth"), "scan"),
    "unmatched": "alignment",
    **dict.fromkeys(REASONS, "filters"),
}
_SHARES = ("character", "weapon", "monster", "secondary_monster", "stage", "mode")
_MERGED_AT_ONCE = 100
_RAREST = 10
_HISTOGRAM_BINS = 24
_ROW_PIXELS = 22
_BAR_PIXELS = 200
_BAR_LEFT_PIXELS = 250
_LABEL_CHARACTERS = 36
_MOST_BARS = 12


def _add_up(summaries: list[pl.DataFrame]) -> pl.DataFrame:
    grouped = pl.concat(summaries).group_by("game", "measure", "key", maintain_order=True)
    return grouped.agg(pl.col("name").min(), pl.col("count", "seconds").sum())


def merge_summaries(summaries: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Adds up sessions' `session_summaries`. Memory follows the number of distinct keys, not of sessions."""
    pending = [SESSION_SUMMARIES.empty().drop("session")]
    for summary in summaries:
        pending.append(summary.drop("session"))
        if len(pending) > _MERGED_AT_ONCE:
            pending = [_add_up(pending)]
    return _add_up(pending)


def _share(part: float, whole: float) -> float:
    return round(part / whole, 6) if whole else 0.0


class _Totals:
    def __init__(self, merged: pl.DataFrame) -> None:
        self._merged = merged

    def of(self, measure: str) -> pl.DataFrame:
        rows = self._merged.filter(pl.col("measure") == measure)
        return rows.sort("count", "game", "key", descending=[True, False, False], nulls_last=True)

    def count(self, measure: str, key: str) -> int:
        return int(self.of(measure).filter(pl.col("key") == key)["count"].sum())

    def hours(self, measure: str, key: str) -> float:
        return round(float(self.of(measure).filter(pl.col("key") == key)["seconds"].sum()) / 3600, 9)

    def distribution(self, measure: str) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
        """Rising values, and how often each occurs."""
        rows = self.of(measure).select(pl.col("key").cast(pl.Float64), "count").sort("key")
        return rows["key"].to_numpy(), rows["count"].to_numpy()

    def median(self, measure: str) -> float | None:
        values, counts = self.distribution(measure)
        if not (total := counts.sum()):
            return None
        middle = np.searchsorted(counts.cumsum(), [(total - 1) // 2, total // 2], side="right")
        return round(float(values[middle].mean()), 3)


def _entries(rows: pl.DataFrame, whole: int) -> list[Json]:
    return [
        {"game": game, "id": key, "name": name, "frames": count, "share": _share(count, whole)}
        for game, key, name, count in rows.select("game", "key", "name", "count").iter_rows()
    ]


def _loss(totals: _Totals) -> list[Json]:
    """`frames` add up to recorded less kept. `frames_affected` counts a frame under each of its reasons."""
    added = dict.fromkeys(sorted(set(totals.of("rejected_frames")["key"]) - LOSS_STAGES.keys()), "filters")
    return [
        {
            "stage": stage,
            "reason": reason,
            "frames": totals.count("lost", reason),
            "hours": totals.hours("lost", reason),
            "share": _share(totals.count("lost", reason), totals.count("frames", "recorded")),
            "frames_affected": totals.count("rejected_frames" if stage == "filters" else "lost", reason),
            "samples_affected": totals.count("rejected_samples", reason),
        }
        for reason, stage in (LOSS_STAGES | added).items()
    ]


def _durations(totals: _Totals) -> Json:
    frames, samples = totals.distribution("sample_frames")
    if not len(frames):
        return {"min": None, "median": None, "mean": None, "max": None, "histogram": []}
    shortest, longest = int(frames[0]), int(frames[-1])
    width = (longest - shortest) // _HISTOGRAM_BINS + 1
    bins = np.bincount(((frames - shortest) // width).astype(int), samples)
    return {
        "min": shortest,
        "median": totals.median("sample_frames"),
        "mean": round(float(np.average(frames, weights=samples)), 3),
        "max": longest,
        "histogram": [
            {"from": shortest + i * width, "to": shortest + (i + 1) * width - 1, "samples": int(count)}
            for i, count in enumerate(bins)
        ],
    }


def _known_actions(totals: _Totals, measure: str) -> pl.DataFrame:
    """An action is known if its motion is."""
    parts = pl.col("key").str.split("/")
    rows = totals.of(measure).with_columns(bank=parts.list.get(-2), motion=parts.list.get(-1))
    return rows.filter(pl.col("motion") != "?")


def _variety(actions: pl.DataFrame) -> Json:
    return {
        "banks": actions.filter(pl.col("bank") != "?").select("game", "bank").unique().height,
        "motion_ids": actions.select("game", "motion").unique().height,
    }


def _inputs(totals: _Totals) -> Json | None:
    speeds = totals.of("mouse_speed").select(pl.col("key").cast(pl.Float64), "seconds")
    if not (known_s := float(speeds["seconds"].sum())):
        return None
    keys = (
        totals.of("key")
        .group_by("key")
        .agg(pl.col("seconds").sum())
        .sort("seconds", "key", descending=[True, False])
    )
    middle, high = np.quantile(
        speeds["key"], [0.5, 0.95], weights=speeds["seconds"], method="inverted_cdf"
    ).tolist()
    return {
        "hours": round(known_s / 3600, 9),
        "keys": [{"name": key, "share": _share(seconds, known_s)} for key, seconds in keys.iter_rows()],
        "mouse_speed": {
            "mean": round(float(np.average(speeds["key"], weights=speeds["seconds"])), 3),
            "median": middle,
            "p95": high,
        },
    }


def _steps(totals: _Totals) -> Json | None:
    if totals.of("episodes").is_empty():
        return None
    rewards, sessions = totals.distribution("reward")
    return {
        "episodes_ended": totals.count("episodes", "ended"),
        "reward": float(rewards @ sessions) if len(rewards) else None,
    }


def dataset_statistics(merged: pl.DataFrame, *, sessions: int) -> Json:
    """The content of statistics.json, from the `merged` tallies of so many `sessions`."""
    totals = _Totals(merged)
    kept_frames, kept_samples = totals.count("frames", "kept"), totals.count("samples", "kept")
    actions, monster_actions = _known_actions(totals, "action"), _known_actions(totals, "monster_action")
    top = actions.head(TOP_ACTIONS)
    stages = ("recorded", "aligned", "kept")
    return {
        "sessions": sessions,
        "ticks": totals.count("ticks", "usable"),
        **{f"{stage}_frames": totals.count("frames", stage) for stage in stages},
        **{f"{stage}_hours": totals.hours("frames", stage) for stage in stages},
        "samples": totals.count("samples", "all"),
        "kept_samples": kept_samples,
        "loss": _loss(totals),
        "shares": {measure: _entries(totals.of(measure), kept_frames) for measure in _SHARES},
        "mode_share_of_samples": {
            mode: _share(totals.count("mode_samples", mode), kept_samples) for mode in ("combat", "travel")
        },
        "inputs": _inputs(totals),
        "steps": _steps(totals),
        "withheld_input": {
            "seconds": round(float(totals.of("withheld_input")["seconds"].sum()), 3),
            "sessions": totals.count("withheld_input", "sessions"),
        },
        "sample_frames": _durations(totals),
        "median_camera_to_character": totals.median("camera_distance"),
        "median_character_to_monster": totals.median("monster_distance"),
        "actions": {
            "unique_triplets": actions.height,
            **_variety(actions),
            "top_share": _share(int(top["count"].sum()), kept_frames),
            "top": _entries(top, kept_frames),
        },
        "rarest": {
            kind: _entries(rows.drop_nulls("key").tail(_RAREST).reverse(), kept_frames)
            for kind, rows in (("actions", actions), ("monsters", totals.of("any_monster")))
        },
        "monster_actions": {"unique_pairs": monster_actions.height, **_variety(monster_actions)},
    }


def action_label(action: dict[str, Any], statistics: dict[str, Any]) -> str:
    """What to call an entry of the statistics' actions.

    With its weapon, since each weapon's actions are counted apart and often share names.
    """
    if not action["name"]:
        return str(action["id"])
    weapon_id = action["id"].partition("/")[0]
    for weapon in statistics["shares"]["weapon"]:
        if (weapon["game"], weapon["id"]) == (action["game"], weapon_id):
            return f"{action['name']} ({weapon['name'] or f'weapon {weapon_id}'})"
    return str(action["name"])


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
    """Bar charts of statistics.json, as Markdown images for the Dagster UI."""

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
