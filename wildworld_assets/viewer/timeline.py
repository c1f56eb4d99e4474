"""What the dataset says of each frame of a sample or a session. A row is a frame's place among those shown."""

from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.captions.template import action_in_words
from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.curation.runs import true_runs
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.report.labels import reason_label
from wildworld_assets.report.page import session_row
from wildworld_assets.report.summary import why_unusable
from wildworld_assets.tables.curation import ENGINE_STATES, FRAME_LUMA, SAMPLE_DEFECTS
from wildworld_assets.tables.training import FRAME_CONTENTS, SEGMENT_CAPTIONS
from wildworld_assets.viewer.snapshot import Json, Snapshot

# A part is cut or encoded while someone waits for it.
_SHORTEST_PART_S, _LONGEST_PART_S = 1.5, 5
_TICKS = ["first_tick", "last_tick"]
_SAMPLE_COLUMNS = ["sample_id", *_TICKS, "frames", "kept", "reasons", "note", "caption"]


def _runs(values: pl.Series) -> list[tuple[Any, ...]]:
    """The first row, the last row and the value of each run that is not null."""
    runs = values.rle().struct.unnest().with_columns(end=pl.col("len").cum_sum())
    return (
        runs.drop_nulls("value")
        .select(pl.col("end") - pl.col("len"), pl.col("end").alias("last") - 1, "value")
        .rows()
    )


def _with_rows(spans: pl.DataFrame, frames: pl.DataFrame) -> pl.DataFrame:
    """Those spans of ticks that reach into `frames`, with their `first_row` and `last_row`."""
    rows = frames["tick"].is_not_null().arg_true().to_numpy()
    ticks = frames["tick"].drop_nulls().to_numpy()
    first, stop = (
        ticks.searchsorted(spans["first_tick"]),
        ticks.searchsorted(spans["last_tick"], side="right"),
    )
    reaches = first < stop
    return spans.filter(reaches).with_columns(
        first_row=rows[first[reaches]], last_row=rows[stop[reaches] - 1]
    )


def _parts(keyframes: NDArray[np.bool_], fps: float) -> list[tuple[int, int]]:
    """First and last rows. Parts start at keyframes where they can, so that each is a plain copy."""
    starts = [0]
    for row in np.flatnonzero(keyframes).tolist():
        if row - starts[-1] >= _SHORTEST_PART_S * fps:
            starts.append(row)
    longest = max(1, round(_LONGEST_PART_S * fps))
    return [
        (first, min(first + longest, stop) - 1)
        for start, stop in pairwise([*starts, len(keyframes)])
        for first in range(start, stop, longest)
    ]


def _actions(snapshot: Snapshot, footage: SessionFootage, frames: pl.DataFrame) -> pl.Series:
    """In the loader's words. A rejected frame has only the log's."""
    session, names = footage.capture.name, footage.capture.spec.names
    ids = snapshot.out.read(ENGINE_STATES, session, ["tick", *ACTION])
    known = ids.select(ACTION).drop_nulls("motion_id").unique()
    known = known.with_columns(
        logged=pl.Series([action_in_words(names, *row) for row in known.rows()], dtype=pl.String)
    )
    rows = frames.select("tick")
    for more in (ids, snapshot.read_if_made(FRAME_CONTENTS, session, ["tick", "action"])):
        rows = rows.join(more, on="tick", how="left", maintain_order="left")
    rows = rows.join(known, on=ACTION, how="left", nulls_equal=True, maintain_order="left")
    return rows["action"].fill_null(rows["logged"])


def _inputs(footage: SessionFootage, frames: pl.DataFrame, samples: pl.DataFrame) -> Json:
    """Sample by sample, as the loader gives them. A curve is NaN where nothing was recorded."""
    if not (names := footage.input_names):
        return {"keys": {}, "axes": {}}
    held = np.zeros((frames.height, len(names["keys"])), bool)
    known = np.zeros(frames.height, bool)
    curves: dict[str, NDArray[np.float32]] = defaultdict(lambda: np.full(frames.height, np.nan, np.float32))
    axes = np.full((len(names["axes"]), frames.height), np.nan, np.float32)
    for first_row, last_row in samples.select("first_row", "last_row").iter_rows():
        ticks = frames["tick"][first_row : last_row + 1]
        rows = first_row + ticks.is_not_null().arg_true().to_numpy()
        inputs = footage.inputs(ticks.drop_nulls().to_numpy())
        is_known = inputs["known"]
        held[rows], known[rows] = inputs["held"], is_known
        axes[:, rows[is_known]] = inputs["axes"][is_known].T
        curves["mouse_x"][rows[is_known]], curves["mouse_y"][rows[is_known]] = inputs["mouse"][is_known].T
        curves["wheel"][rows[is_known]] = inputs["wheel"][is_known]

    def spans(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
        return [(start, stop - 1) for start, stop in true_runs(flags)]

    return {
        "keys": {key: spans(flags) for key, flags in zip(names["keys"], held.T, strict=True) if flags.any()},
        "inputs_unknown": spans(~known & frames["tick"].is_not_null().to_numpy()),
        "axes": dict(zip(names["axes"], axes, strict=True)),
        **{name: values for name, values in curves.items() if np.nan_to_num(values).any()},
    }


def _lost(footage: SessionFootage, frames: pl.DataFrame) -> list[tuple[Any, ...]]:
    """Why each run of frames has no tick."""
    spec = footage.capture.spec
    # A session without a clock has lost nothing for want of its codes.
    stamped = frames.with_columns(stamp_us=0) if spec.sync == "index" else frames
    reason = why_unusable(has_depth=spec.depth is not None).fill_null("unmatched")
    runs = _runs(stamped.select(pl.when(pl.col("tick").is_null()).then(reason)).to_series())
    return [(first, last, reason_label(reason)) for first, last, reason in runs]


def _copies(snapshot: Snapshot, session: str, frames: pl.DataFrame) -> list[Json]:
    """Stretches that are copies of other footage, and those that have copies."""
    own = ["session", *_TICKS]
    original = [f"of_{name}" for name in own]
    sides = [
        snapshot.copies.filter(pl.col(here[0]) == session).select(
            *(pl.col(column).alias(name) for column, name in zip(here, own, strict=True)),
            other=pl.struct(there).struct.rename_fields(own),
            is_copy=here is own,
        )
        for here, there in ((own, original), (original, own))
    ]
    return _with_rows(pl.concat(sides), frames).to_dicts()


def timeline(snapshot: Snapshot, session: str, ticks: tuple[int, int] | None = None) -> Json:
    """Of the matched frames between these ticks or, with none, of every frame that was recorded."""
    footage = snapshot.footage(session)
    spec, limits = footage.capture.spec, snapshot.thresholds
    frames = snapshot.frames_between(session, *ticks) if ticks else snapshot.frames(session)
    samples = _with_rows(snapshot.samples.filter(session=session).select(_SAMPLE_COLUMNS), frames)
    segments = snapshot.read_if_made(SEGMENT_CAPTIONS, session, [*_TICKS, "caption"])
    defects = snapshot.read_if_made(SAMPLE_DEFECTS, session, ["sample_id", "reason", *_TICKS, "message"])
    pictures = snapshot.out.read(FRAME_LUMA, session, ["luma", "motion"])[frames["frame"]]
    row = snapshot.sessions.get(session) if snapshot.details else session_row(snapshot.out, session, "")
    log = snapshot.out.receipt(ENGINE_STATES, session)
    video_fps = float(Fraction(spec.fps).limit_denominator(1001))
    return {
        "session": session,
        "split": snapshot.splits[session],
        "warnings": row["warnings"] if row else [],
        "findings": row["findings"] if row else [],
        "size": footage.source_size,
        "has_depth": spec.depth is not None,
        "has_skeletons": bool(log and log.metadata.get("max_joints", 1)),
        "matched_only": ticks is not None,
        "video_fps": video_fps,
        "fps": footage.timeline(frames["tick"].to_numpy()).fps if ticks else video_fps,
        "parts": _parts(frames["keyframe"].fill_null(False).to_numpy(), spec.fps),
        "frames": frames["frame"].to_list(),
        "ticks": frames["tick"].to_list(),
        "samples": samples.to_dicts(),
        "copies": _copies(snapshot, session, frames),
        "lost": _lost(footage, frames),
        "defects": _with_rows(defects, frames).to_dicts(),
        "segments": _with_rows(segments, frames).to_dicts(),
        "actions": _runs(_actions(snapshot, footage, frames)),
        **_inputs(footage, frames, samples),
        **{name: pictures[name].round(2).to_list() for name in ("luma", "motion")},
        "offset_ms": (frames["offset_us"] / 1000).round(1).to_list(),
        "limits": {
            "luma": [limits.filters.min_luma, limits.filters.max_luma],
            "offset_ms": [-limits.alignment.max_lag_ms, limits.alignment.max_lead_ms],
        },
    }
