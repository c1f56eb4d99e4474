"""`wildworld diff`: what came, went and changed between two states of a dataset, and why."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

from wildworld_assets.config.thresholds import Thresholds, differences
from wildworld_assets.curation.kept_frames import kept_samples
from wildworld_assets.curation.splits import Splits
from wildworld_assets.engine.output import Output, OutputSnapshot
from wildworld_assets.engine.remembered import recall_description, require_last_run
from wildworld_assets.errors import WildWorldError
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.storage import open_store
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    PLAYER_INPUTS,
    QR_TIMESTAMPS,
)
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.versions.frozen import open_version, settings_of
from wildworld_assets.wording import listed

Json = dict[str, Any]
_SHOWN_BY_WINDOWS = {"depth": True, "rgb": {"crop"}, "skeleton_edges": True, "fps": True}
_WHAT_DIFFERS = {
    ALIGNED_SAMPLES: "its ticks have other frames or times",
    ENGINE_STATES: "its log differs",
    PLAYER_INPUTS: "its inputs differ",
    SEGMENT_CAPTIONS: "its captions differ",
    SAMPLE_CAPTIONS: "its captions differ",
}


@dataclass(frozen=True)
class DatasetState:
    """A version, or the dataset as it is now."""

    out: Output
    thresholds: Thresholds
    settings: Json
    """Its `thresholds`, `plugins` and `code_version`, as a manifest has them."""
    description: Callable[[str], SessionSpec | None]


def frozen_state(out: Output, name: str) -> DatasetState:
    """The version `name`, for `compare`."""
    frozen = open_version(out, name)
    return DatasetState(frozen, frozen.thresholds, frozen.manifest, frozen.description)


def current_state(out: Output) -> DatasetState:
    """The dataset as its last run left it, for `compare`."""
    last_run = require_last_run(out)
    recall_description(captures := open_store(last_run.captures), out)

    def description(session: str) -> SessionSpec | None:
        with suppress(WildWorldError, FileNotFoundError):
            return capture_at(captures, session).spec
        return None

    snapshot = OutputSnapshot(out.store)
    return DatasetState(
        snapshot, last_run.thresholds, settings_of(snapshot, last_run.thresholds), description
    )


def _why_absent(state: DatasetState, sample: Json, *, is_earlier: bool) -> str:
    """Why that state does not keep this sample of the other."""
    session, was = sample["session"], "was" if is_earlier else "is"
    try:
        judged = state.out.read(FILTERED_SAMPLES, session)
    except FileNotFoundError:
        if is_earlier:
            return "its session is new"
        return (
            f"its session failed: {failure.message}"
            if (failure := state.out.failure(session))
            else "its session has left"
        )
    judged = judged.filter(
        pl.col("first_tick") <= sample["last_tick"], pl.col("last_tick") >= sample["first_tick"]
    )
    if reasons := judged.filter(~pl.col("kept"))["reasons"].explode().unique(maintain_order=True).to_list():
        return f"{'part of it' if judged['kept'].any() else 'it'} {was} rejected for {listed(reasons)}"
    return f"its ticks {'were' if is_earlier else 'are'} cut into other samples, or not aligned"


def _own_rows(rows: pl.DataFrame, table: Table, sample: Json, aligned: pl.DataFrame) -> pl.DataFrame:
    in_sample = pl.col("tick").is_between(sample["first_tick"], sample["last_tick"])
    if table is PLAYER_INPUTS:
        times_us = aligned.filter(in_sample)["tick_us"]
        return rows.filter(
            pl.col("start_us") <= times_us[-1], pl.col("end_us") >= times_us[0], pl.col("kind") != "known"
        )
    return rows.filter(in_sample) if "tick" in rows.columns else rows.filter(sample_id=sample["sample_id"])


def _changes(
    both: tuple[DatasetState, DatasetState], session: str, samples: list[Json]
) -> Iterator[tuple[str, str]]:
    """Of samples that both keep, with the same ticks."""

    def differ(values: list[Any]) -> bool:
        return None not in values and values[0] != values[1]

    @cache
    def rows(side: int, table: Table) -> pl.DataFrame:
        return both[side].out.read(table, session)

    scans, specs = (
        [s.out.receipt(QR_TIMESTAMPS, session) for s in both],
        [s.description(session) for s in both],
    )
    of_all: dict[str, list[Any]] = {
        "its video differs": [scan and scan.metadata["content_hash"] for scan in scans],
        "its depth differs": [scan and scan.metadata.get("depth_hash") for scan in scans],
        "its description differs": [spec and spec.model_dump(include=_SHOWN_BY_WINDOWS) for spec in specs],  # type: ignore[arg-type]
    }
    yield from (
        (sample["sample_id"], why) for why, values in of_all.items() if differ(values) for sample in samples
    )
    for table, why in _WHAT_DIFFERS.items():
        if differ(
            [receipt and receipt.data_version for receipt in (s.out.receipt(table, session) for s in both)]
        ):
            for sample in samples:
                old, new = (
                    _own_rows(rows(side, table), table, sample, rows(side, ALIGNED_SAMPLES))
                    for side in (0, 1)
                )
                if not old.equals(new):
                    yield sample["sample_id"], why


def compare(before: DatasetState, after: DatasetState) -> Json:
    """The document of `wildworld diff --json`: the samples, splits and settings that differ, and why."""
    old, new = (
        {
            row["sample_id"]: row
            for row in kept_samples(s.out, s.thresholds.bench)
            .select("sample_id", "session", "first_tick", "last_tick", "frames")
            .to_dicts()
        }
        for s in (before, after)
    )
    added, removed = sorted(new.keys() - old.keys()), sorted(old.keys() - new.keys())
    changed: dict[str, list[str]] = {}
    alike: dict[str, list[Json]] = {}
    for sample_id in sorted(old.keys() & new.keys()):
        if old[sample_id] == new[sample_id]:
            alike.setdefault(new[sample_id]["session"], []).append(new[sample_id])
        else:
            changed[sample_id] = [
                f"it has {new[sample_id]['frames']:,} frames in place of {old[sample_id]['frames']:,}"
            ]
    for session, samples in alike.items():
        for sample_id, why in dict.fromkeys(_changes((before, after), session, samples)):
            changed.setdefault(sample_id, []).append(why)
    splits = [Splits(state.out, state.thresholds.bench) for state in (before, after)]
    shared = sorted({*before.out.sessions(ALIGNED_SAMPLES)} & {*after.out.sessions(ALIGNED_SAMPLES)})
    moves = {session: pair for session in shared if len(set(pair := [s.of(session) for s in splits])) > 1}
    why_of = {
        **{sample_id: _why_absent(before, new[sample_id], is_earlier=True) for sample_id in added},
        **{sample_id: _why_absent(after, old[sample_id], is_earlier=False) for sample_id in removed},
        **{sample_id: listed(reasons) for sample_id, reasons in changed.items()},
    }
    return {
        "added": added,
        "removed": removed,
        "changed": sorted(changed),
        "moved": list(moves),
        "why": why_of,
        "splits": moves,
        "settings": differences(before.settings["thresholds"], after.settings["thresholds"])
        | differences(
            *({key: s.settings[key] for key in ("plugins", "code_version")} for s in (before, after))
        ),
    }
