"""The benchmark's clips: finding each held-out session's candidates, and choosing the manifest among them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress, groupby
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.captions.template import movement_in_words
from wildworld_assets.config.thresholds import BenchThresholds
from wildworld_assets.curation.inputs import Times, edges_of, session_held_keys
from wildworld_assets.curation.kept_frames import ACTION, conditions
from wildworld_assets.curation.runs import split_at
from wildworld_assets.curation.session import KEPT_FRAME_TABLES, CuratedSession
from wildworld_assets.curation.splits import own_split, spare_copies
from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES, Timeline, clip_id, parse_clip_id
from wildworld_assets.engine.dataset_stage import DatasetStage, Json, data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.hashing import digest
from wildworld_assets.report.stages import described
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.released.layout import ReleasedSpec
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, CLIP_CANDIDATES, ENGINE_STATES
from wildworld_assets.wildbench.clip_folder import MANIFEST_KEY
from wildworld_assets.wildbench.inputs import fix_inputs

HALVES = ("cooperative", "one_on_one")
OTHER = "other"
"""Stands for the half of a clip from a game with no combat mode, or no list of characters."""
_EVENTS = {
    "damage_dealt": "event:damage_dealt",
    "damage_taken": "event:damage_taken",
    "monster_died": "event:monster_death",
    "player_died": "event:player_death",
}
_ID_TAGS = {"monster_id": "monster", "weapon_id": "weapon", "stage": "stage", "character_id": "character"}
CHOICE_COLUMNS = ("session", "clip_id", "half", "traits")


@dataclass(frozen=True)
class ClipSource:
    session: str
    spec: SessionSpec
    frames: pl.DataFrame
    """`KeptFrames.frames`."""
    can_start_at: Callable[[int], bool]
    """Whether a tick passes the overlap rule."""
    timeline: Callable[[int, int], Timeline] | None = None
    """Of the frames from one tick to another. Without it they come at the recording rate."""
    has_combat: bool = True
    """Without it, all of the session's play counts."""
    inputs_used: Callable[[int, int], Collection[str]] = lambda *_: ()
    """The keys and axes that the player used from one tick to another."""


def _half() -> pl.Expr:
    party = pl.col("npc_count").fill_null(0)
    half = pl.coalesce(
        pl.when(party >= 2).then(pl.lit(HALVES[0])),
        pl.when(party == 1).then(pl.lit(HALVES[1])),
        pl.when(party.max() == 0).then(pl.lit(OTHER)),
    )
    return pl.when(pl.col("mode") == "combat").then(half)


def clip_candidates(source: ClipSource, pinned_ticks: Sequence[int] = ()) -> list[dict[str, Any]]:
    """Rows of `clip_candidates`: the pinned clips, and as many more as fit without sharing a frame."""
    if source.frames.is_empty():
        return []
    frames = source.frames.with_columns(half=_half() if source.has_combat else pl.lit(OTHER))
    stretch = frames.select(pl.struct("sample_id", "half").rle_id()).to_series().to_numpy()
    clips = []
    for start, stop in split_at(np.diff(stretch) != 0):
        if frames["half"][start] is not None:
            ticks = frames["tick"][start:stop].to_list()
            for indices in _windows(source, ticks, set(pinned_ticks)):
                covered = frames[start + int(indices[0]) : start + int(indices[-1]) + 1]
                clips.append(_clip(source, covered, (indices - indices[0]).tolist()))
    return clips


def _windows(source: ClipSource, ticks: list[int], pinned: set[int]) -> Iterator[NDArray[np.int64]]:
    fps = source.spec.fps
    even_us = np.rint(np.arange(len(ticks)) * 1e6 / fps).astype(np.int64)
    timeline = source.timeline(ticks[0], ticks[-1]) if source.timeline else Timeline(even_us, fps)
    window_at = partial(timeline.window, frames=CLIP_FRAMES, fps=CLIP_FPS)
    pins = [
        index
        for index, tick in enumerate(ticks)
        if tick in pinned and window_at(index) is not None and source.can_start_at(tick)
    ]
    index = 0
    while index < len(ticks) and (indices := window_at(index)) is not None:
        if (pin := next((pin for pin in pins if index <= pin <= indices[-1]), index)) != index:
            index = pin
        elif source.can_start_at(ticks[index]):
            yield indices
            index = int(indices[-1]) + 1
        else:
            index += 1


def _clip(source: ClipSource, covered: pl.DataFrame, offsets: list[int]) -> dict[str, Any]:
    shown = covered[offsets]
    segments = list(_segments(shown, source.spec))
    game = f"{source.spec.game}/" if source.spec.game else ""
    tags = {
        *(
            f"{kind}:{game}{id_}"
            for column, kind in _ID_TAGS.items()
            for id_ in set(covered[column]) - {None}
        ),
        *(f"category:{segment['category']}" for segment in segments if segment["category"]),
        *(f"condition:{word}" for cond in set(covered["monster_cond"]) for word in conditions(cond)),
        # An event at the first frame happened before the clip.
        *(event for column, event in _EVENTS.items() if covered[column][1:].sum()),
    }
    if shown["half"][0] == OTHER:
        tags |= {f"action:{game}{name}" for segment in segments if (name := _action_name(segment))}
        tags |= {f"input:{name}" for name in source.inputs_used(shown["tick"][0], shown["tick"][-1])}
    return {
        "clip_id": clip_id(source.session, shown["tick"][0]),
        "sample_id": shown["sample_id"][0],
        "half": shown["half"][0],
        "ticks": shown["tick"].to_list(),
        "frames": shown["frame"].to_list(),
        "traits": sorted(tags),
        "segments": segments,
    }


def _action_name(segment: dict[str, Any]) -> str:
    return segment["name"] or "/".join(str(segment[id_]) for id_ in ACTION if segment[id_] is not None)


def _segments(shown: pl.DataFrame, spec: SessionSpec) -> Iterator[dict[str, Any]]:
    ticks, actions = shown["tick"].to_list(), shown.select(*ACTION, "movement", "action_name").rows()
    for (*action, movement, action_name), run in groupby(range(len(ticks)), key=actions.__getitem__):
        indexes = list(run)
        yield {
            "first_index": indexes[0],
            "last_index": indexes[-1],
            "first_tick": ticks[indexes[0]],
            "last_tick": ticks[indexes[-1]],
            **dict(zip(ACTION, action, strict=True)),
            **spec.names.of_action(*action).model_dump(),
            **({"name": movement_in_words(movement), "category": "movement"} if movement else {}),
            **({"name": action_name} if action_name else {}),
        }


def _wanted(bench: BenchThresholds) -> dict[str, int]:
    return dict(zip(HALVES, (bench.clips - bench.clips // 2, bench.clips // 2), strict=True))


def choose_clips(candidates: pl.DataFrame, bench: BenchThresholds) -> pl.DataFrame:
    """The chosen rows of `candidates`, which has CHOICE_COLUMNS. A half is never filled from the other.

    Clips of neither half take the room that is left.
    """
    allowed = candidates.filter(~pl.col("clip_id").is_in(list(bench.excluded_clips)))
    halves = [
        _cover(allowed.filter(pl.col("half") == half), count, bench) for half, count in _wanted(bench).items()
    ]
    others = _cover(allowed.filter(half=OTHER), bench.clips - sum(half.height for half in halves), bench)
    return pl.concat([*halves, others]).sort("clip_id")


def _cover(candidates: pl.DataFrame, count: int, bench: BenchThresholds) -> pl.DataFrame:
    """Pinned clips, then each time the clip whose tags (`traits`) have been seen least. The seed breaks ties."""
    shuffled = pl.Series([digest([bench.seed, clip]) for clip in candidates["clip_id"]], dtype=pl.String)
    candidates = candidates[shuffled.arg_sort()]
    # A clip's session counts as a tag, which spreads the clips over recordings.
    tags = candidates.select(trait=pl.concat_list("traits", "session:" + pl.col("session")))
    pairs = tags.with_row_index("clip").explode("trait").drop_nulls()
    clip_of, tag_of = pairs["clip"].to_numpy(), pairs["trait"].rank("dense").to_numpy()
    seen = np.zeros(len(pairs) + 1)

    chosen = np.flatnonzero(candidates["clip_id"].is_in(list(bench.pinned_clips)).to_numpy()).tolist()
    np.add.at(seen, tag_of[np.isin(clip_of, chosen)], 1)
    while len(chosen) < min(count, candidates.height):
        novelty = np.bincount(clip_of, 1 / (1 + seen[tag_of]) ** 2).round(9)
        novelty[chosen] = -1
        chosen.append(int(novelty.argmax()))
        seen[tag_of[clip_of == chosen[-1]]] += 1
    return candidates[pl.Series(chosen, dtype=pl.Int64)]


def build_manifest(
    clips: list[dict[str, Any]], bench: BenchThresholds, *, test_sessions: list[str]
) -> dict[str, Any]:
    """`clips` are the chosen rows of `clip_candidates`."""
    found = Counter(clip["half"] for clip in clips)
    wanted_of = {} if set(found) == {OTHER} else _wanted(bench)
    if found[OTHER]:
        wanted_of[OTHER] = max(0, bench.clips - sum(found[half] for half in HALVES))
    return {
        "hash": digest(clips),
        "clip_frames": CLIP_FRAMES,
        "fps": CLIP_FPS,
        "seed": bench.seed,
        "halves": {
            half: {"wanted": wanted, "clips": found[half], "shortfall": max(0, wanted - found[half])}
            for half, wanted in wanted_of.items()
        },
        "unavailable_pins": sorted(set(bench.pinned_clips) - {clip["clip_id"] for clip in clips}),
        "coverage": dict(sorted(Counter(trait for clip in clips for trait in clip["traits"]).items())),
        "test_sessions": test_sessions,
        "clips": clips,
    }


def _pinned_ticks(session: CuratedSession) -> list[int]:
    pins = map(parse_clip_id, session.thresholds.bench.pinned_clips)
    return sorted(tick for name, tick in pins if name == session.name)


def _candidate_inputs(session: CuratedSession) -> dict[str, object]:
    if (split := own_split(session.project.out, session.name, session.thresholds.bench)) == "train":
        return {"split": split, "spec.game": session.spec.game}
    limits = {
        "thresholds.max_overlap": session.thresholds.filters.max_overlap,
        "thresholds.pinned_clips": _pinned_ticks(session),
    }
    return {"split": split, **limits, **described(session)}


def _has_combat(session: CuratedSession) -> bool | None:
    """None if the log has no mode. The released layout's is derived, so it may be `combat` at any time."""
    modes = session.read(ENGINE_STATES, ["mode"])["mode"].drop_nulls()
    return None if modes.is_empty() else "combat" in modes or isinstance(session.spec, ReleasedSpec)


def _inputs_used(session: CuratedSession) -> Callable[[int, int], list[str]]:
    """Reads the session's inputs once, and only if a clip asks."""
    keys, axes = (session.metadata(ENGINE_STATES).get(kind, []) for kind in ("keys", "axes"))

    @cache
    def by_frame() -> tuple[pl.Series, tuple[Times, Times], NDArray[np.bool_]]:
        frames = session.read(ALIGNED_SAMPLES, ["tick", "tick_us"])
        inputs = session.inputs(frames["tick_us"], (), axes)
        edges_us = edges_of(frames["tick_us"].to_numpy(), session.spec.fps)
        held = session_held_keys(session.project.out, session.name, edges_us, keys)
        return frames["tick"], held, np.column_stack([inputs["axes"] != 0, inputs["mouse"].any(axis=1)])

    def between(first_tick: int, last_tick: int) -> list[str]:
        ticks, (rows, columns), is_moved = by_frame()
        first, end = ticks.search_sorted(first_tick), ticks.search_sorted(last_tick)
        pressed = np.unique(columns[np.searchsorted(rows, first) : np.searchsorted(rows, end)])
        moved = compress([*axes, "mouse"], np.ravel(is_moved[first:end].any(axis=0)))
        return [*(keys[column] for column in pressed), *moved]

    return between if session.has_inputs else lambda *_: []


def _find_candidates(session: CuratedSession, write: Writes) -> None:
    clips, has_combat = [], _has_combat(session)
    if (split := own_split(session.project.out, session.name, session.thresholds.bench)) == "test":
        limit = session.thresholds.filters.max_overlap
        with session.overlaps() as overlap_at:
            source = ClipSource(
                session.name,
                session.spec,
                session.kept.frames,
                lambda tick: (overlap_at(tick) or 0) <= limit,
                session.timeline,
                bool(has_combat),
                _inputs_used(session),
            )
            clips = clip_candidates(source, _pinned_ticks(session))
    metadata = {"split": split, "clips": len(clips), "game": session.spec.game, "has_combat": has_combat}
    write.table(CLIP_CANDIDATES, CLIP_CANDIDATES.from_rows(clips), metadata)


FIND_CANDIDATES = Stage(
    tables=(CLIP_CANDIDATES,),
    needs=KEPT_FRAME_TABLES,
    inputs=_candidate_inputs,
    sections=("splits",),
    compute=_find_candidates,
    code_version=3,
    group="summarise",
)


def _held_out(project: Project) -> dict[str, str]:
    versions = data_versions(project, CLIP_CANDIDATES).items()
    return {
        name: version
        for name, version in versions
        if own_split(project.out, name, project.thresholds.bench) == "test"
    }


def _between_fights(project: Project, held_out: Collection[str]) -> list[str]:
    """The held-out sessions with no combat, of a game that has it in others."""

    def metadata_of(names: Iterable[str]) -> dict[str, Json]:
        receipts = {name: project.out.receipt(CLIP_CANDIDATES, name) for name in names}
        return {name: receipt.metadata for name, receipt in receipts.items() if receipt}

    calm = {name: f["game"] for name, f in metadata_of(held_out).items() if f.get("has_combat") is False}
    everywhere = metadata_of(data_versions(project, CLIP_CANDIDATES) if calm else ())
    games = {metadata["game"] for metadata in everywhere.values() if metadata.get("has_combat")}
    return sorted(name for name, game in calm.items() if game in games)


def _passed_over(project: Project, held_out: Collection[str]) -> dict[str, Collection[str]]:
    """Named only where there are some, so that no other manifest goes out of date."""
    kinds: dict[str, Collection[str]] = {
        "sessions.copies": spare_copies(project.out, held_out),
        "sessions.between_fights": _between_fights(project, held_out),
    }
    return {kind: names for kind, names in kinds.items() if names}


def _manifest_inputs(project: Project) -> dict[str, object]:
    held_out = _held_out(project)
    return {
        "sessions.held_out": held_out,
        **_passed_over(project, held_out),
        "thresholds.bench": project.thresholds.bench.model_dump(),
    }


def _manifest(project: Project) -> Json:
    out, bench, sessions = project.out, project.thresholds.bench, list(_held_out(project))
    spare = {name for names in _passed_over(project, sessions).values() for name in names}
    candidates = [out.read(CLIP_CANDIDATES, name, CHOICE_COLUMNS) for name in sessions if name not in spare]
    chosen = choose_clips(pl.concat([CLIP_CANDIDATES.empty().select(CHOICE_COLUMNS), *candidates]), bench)
    clips = [
        clip
        for session in chosen["session"].unique().sort()
        for clip in out.read(CLIP_CANDIDATES, session)
        .join(chosen, on="clip_id", how="semi")
        .sort("clip_id")
        .to_dicts()
    ]
    return build_manifest(clips, bench, test_sessions=sessions)


class _ManifestStage(DatasetStage):
    def update(self, project: Project) -> Json:
        fix_inputs(project)
        return super().update(project)


MANIFEST = _ManifestStage(
    name="bench_manifest",
    key=MANIFEST_KEY,
    inputs=_manifest_inputs,
    sections=("bench",),
    compute=_manifest,
)
