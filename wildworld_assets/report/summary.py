"""One session as tallies that can be added to another's, with what each filter measured."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import FilterThresholds
from wildworld_assets.curation.inputs import Times
from wildworld_assets.curation.kept_frames import ACTION, KeptFrames
from wildworld_assets.geometry import Floats
from wildworld_assets.sources.description import NameKind, Names, SessionSpec

_BINS = 30
# By threshold: what it limits, and whether the values over it are the bad ones.
_CHARTS = {
    "max_gap_periods": ("Longest gap, in frame periods", True),
    "min_luma": ("Darkest frame", False),
    "max_luma": ("Brightest frame", True),
    "max_extreme_frames": ("Longest run of extreme luma, in frames", True),
    "min_camera_distance": ("Nearest camera, in world units", False),
    "max_occluded_frames": ("Longest occluded run, in frames", True),
    "max_jump": ("Longest move in a tick, in world units", True),
    "max_overlap": ("Character overlap in the first frame", True),
    "min_frames": ("Length, in frames", False),
}
Tally = tuple[str, str | None, str | None, int]
"""measure, key, name, count."""
# These count samples or ticks. All other measures count frames.
_NOT_FRAMES = ("samples", "sample_frames", "rejected_samples", "mode_samples", "ticks")
_NAMED: dict[str, tuple[str, NameKind]] = {
    "character": ("character_id", "npc"),
    "weapon": ("weapon_id", "weapon"),
    "monster": ("monster_id", "monster"),
    "stage": ("stage", "stage"),
}


def measured_values(samples: pl.DataFrame, fps: float) -> pl.DataFrame:
    """`measure`, `key` and `count`: frames of `filtered_samples` by each threshold's rounded measure."""
    measures = samples.select(
        "min_luma",
        "max_luma",
        "min_camera_distance",
        "max_jump",
        count="frames",
        max_gap_periods=pl.col("max_gap_us") * fps / 1e6,
        max_extreme_frames="extreme_luma_frames",
        max_occluded_frames="occluded_frames",
        max_overlap="overlap",
        min_frames="frames",
    ).unpivot(index="count")
    return measures.filter(pl.col("value").is_finite()).select(
        measure="measured_" + pl.col("variable"),
        key=pl.col("value").round_sig_figs(3).cast(pl.String),
        count="count",
    )


def distributions(merged: pl.DataFrame, filters: FilterThresholds) -> list[dict[str, Any]]:
    """Histograms with a bin edge on the threshold. The last bin also takes the rare values beyond it."""
    charts = []
    for name, (title, over_is_bad) in _CHARTS.items():
        rows = merged.filter(measure=f"measured_{name}").select(pl.col("key").cast(pl.Float64), "count")
        if rows.is_empty():
            continue
        values, frames, limit = (
            rows["key"].to_numpy(),
            rows["count"].to_numpy(),
            float(getattr(filters, name)),
        )
        usual = float(np.quantile(values, 0.9, weights=frames, method="inverted_cdf"))
        top = 255.0 if name.endswith("luma") else max(usual, 2 * limit) or 1.0
        width = limit / max(1, round(_BINS * limit / top)) if limit > top / _BINS / 2 else top / _BINS
        # A value that equals the threshold passes, so it goes in the bin on the good side.
        bin_indices = (
            np.ceil((values / width).round(9)) - 1 if over_is_bad else np.floor((values / width).round(9))
        )
        bins = int(np.ceil(top / width))
        counts = np.bincount(bin_indices.clip(0, bins - 1).astype(int), frames, bins).astype(int).tolist()
        charts.append(
            {"threshold": name, "title": title, "limit": limit, "over_is_bad": over_is_bad}
            | {"bin_width": width, "frames": counts}
        )
    return charts


def _tallies(
    measure: str, rows: pl.DataFrame, name_of: Callable[..., str | None] = lambda *_: None
) -> Iterator[Tally]:
    """How often each distinct row occurs. The key joins its values with `/`; unknown ones are `?`."""
    for *values, count in rows.group_by(rows.columns).len().sort(rows.columns).iter_rows():
        key = "/".join("?" if value is None else str(value) for value in values)
        yield measure, None if set(values) == {None} else key, name_of(*values), count


def why_unusable(*, has_depth: bool) -> pl.Expr:
    """Of a row of `qr_timestamps`: why no tick can be matched with that frame. Null if one can."""
    return (
        pl.when(~pl.col("intact"))
        .then(pl.lit("damaged_video"))
        .when(pl.col("stamp_us").is_null())
        .then(pl.lit("unreadable_code"))
        .when(pl.col("depth_frame").is_null() & has_depth)
        .then(pl.lit("no_depth"))
    )


def _funnel(frames: pl.DataFrame, samples: pl.DataFrame, *, ticks: int, has_depth: bool) -> Iterator[Tally]:
    reasons = frames.select(why_unusable(has_depth=has_depth)).to_series()
    lost = {reason: (reasons == reason).sum() for reason in ("damaged_video", "unreadable_code", "no_depth")}
    aligned = int(samples["frames"].sum())
    lost["unmatched"] = frames.height - aligned - sum(lost.values())
    rejected = samples.filter(~pl.col("kept"))
    yield "ticks", "usable", None, ticks
    yield "frames", "recorded", None, frames.height
    yield "frames", "aligned", None, aligned
    yield "frames", "kept", None, aligned - int(rejected["frames"].sum())
    yield "samples", "all", None, samples.height
    yield "samples", "kept", None, samples.height - rejected.height
    yield from (("lost", reason, None, int(count)) for reason, count in lost.items())
    for reasons, count in rejected.select("reasons", "frames").iter_rows():
        yield "lost", reasons[0], None, count
        for reason in reasons:
            yield "rejected_frames", reason, None, count
            yield "rejected_samples", reason, None, 1


def _content(kept: KeptFrames, names: Names) -> Iterator[Tally]:
    frames, monsters = kept.frames, kept.monsters
    for measure, (column, kind) in _NAMED.items():
        yield from _tallies(measure, frames.select(column), lambda id_, kind=kind: names.of(kind, id_))
    secondary = monsters.filter(~pl.col("nearest")).unique(["tick", "type_id"]).select("type_id")
    yield from _tallies("secondary_monster", secondary, lambda id_: names.of("monster", id_))
    present = monsters.unique(["tick", "type_id"]).select("type_id")
    yield from _tallies("any_monster", present, lambda id_: names.of("monster", id_))
    yield from _tallies("mode", frames.select("mode"))
    commonest_mode = frames.group_by("sample_id").agg(pl.col("mode").mode().sort(nulls_last=True).first())
    yield from _tallies("mode_samples", commonest_mode.select("mode"))
    yield from _tallies("sample_frames", frames.group_by("sample_id").len("frames").select("frames"))
    motions = frames.filter(pl.col("action_name").is_null()).select(ACTION)
    yield from _tallies("action", motions, lambda *action: names.of_action(*action).name)
    for name, count in frames["action_name"].drop_nulls().value_counts().sort("action_name").iter_rows():
        # An agent's action stands where a motion would, with no weapon or bank.
        yield "action", f"?/?/{name.replace('/', '|')}", name, count
    yield from _tallies("monster_action", monsters.select("motion_bank_id", "motion_id"))
    for measure in ("camera_distance", "monster_distance"):
        # Medians cannot be merged, but counts of rounded distances can.
        distance = pl.col(measure).drop_nulls()
        rounded = pl.when(distance < 100).then(distance.round(2)).otherwise(distance.round_sig_figs(3))
        yield from _tallies(measure, frames.select(rounded))


def summarise_session(
    frames: pl.DataFrame, samples: pl.DataFrame, kept: KeptFrames, *, spec: SessionSpec, ticks: int
) -> pl.DataFrame:
    """The rows of `session_summaries`. `frames` is the session's `qr_timestamps`."""
    funnel = _funnel(frames, samples, ticks=ticks, has_depth=spec.depth is not None)
    schema = {"measure": pl.String, "key": pl.String, "name": pl.String, "count": pl.Int64}
    tallies = pl.DataFrame([*funnel, *_content(kept, spec.names)], schema=schema, orient="row")
    tallies = pl.concat([tallies, measured_values(samples, spec.fps)], how="diagonal")
    tallies = tallies.group_by("measure", "key", "name", maintain_order=True).agg(pl.col("count").sum())
    seconds = pl.when(~pl.col("measure").is_in(_NOT_FRAMES)).then(pl.col("count") / spec.fps)
    return tallies.with_columns(game=pl.lit(spec.game, pl.String), seconds=seconds)


def outcome_tallies(samples: Collection[dict[str, Any]]) -> pl.DataFrame:
    """Of an agent's kept samples: how many end an episode, and the session's sum of rewards as a key."""
    rewards = [sample["reward"] for sample in samples if sample["reward"] is not None]
    rows = [("episodes", "ended", sum(sample["done_frame"] is not None for sample in samples))]
    rows += [("reward", repr(math.fsum(rewards)), 1)] if rewards else []
    return pl.DataFrame(rows, {"measure": pl.String, "key": pl.String, "count": pl.Int64}, orient="row")


def input_tallies(
    mouse: NDArray[np.float32], periods_s: Floats, keys: list[str], held: tuple[Times, Floats]
) -> pl.DataFrame:
    """Of frames whose inputs are known: the time with each key down, and at each rounded speed of the mouse.

    `held` has an entry for each key that is down in each frame: the key's index in `keys`, and the frame's period.
    """
    speeds = pl.Series(np.linalg.norm(mouse, axis=1) / periods_s).round_sig_figs(2).cast(pl.String)
    frames = pl.DataFrame({"key": speeds, "seconds": periods_s})
    by_speed = frames.group_by("key").agg(count=pl.len(), seconds=pl.col("seconds").sum()).sort("key")
    counts = np.bincount(held[0], minlength=len(keys))
    periods_by_key = np.split(held[1][np.argsort(held[0], kind="stable")], np.cumsum(counts))
    rows: list[tuple[object, ...]] = [
        ("key", key, len(periods), float(periods.sum()))
        for key, periods in zip(keys, periods_by_key, strict=False)
    ]
    rows += [("mouse_speed", *row) for row in by_speed.iter_rows()]
    return pl.DataFrame(
        rows, {"measure": pl.String, "key": pl.String, "count": pl.Int64, "seconds": pl.Float64}, orient="row"
    )
