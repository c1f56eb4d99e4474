"""The clips of one held-out session that the benchmark could take."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.captions.template import movement_in_words
from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.curation.kept_frames import ACTION, conditions
from wildworld_assets.curation.runs import split_at
from wildworld_assets.curation.windows import CLIP_FPS, CLIP_FRAMES, Timeline, clip_id
from wildworld_assets.curation.windows import parse_clip_id as parse_clip_id

HALVES = ("cooperative", "one_on_one")
OTHER = "other"
"""Stands for the half of a clip from a game with no combat mode, or no list of characters."""

_EVENTS = {
    "damage_dealt": "event:damage_dealt",
    "damage_taken": "event:damage_taken",
    "monster_died": "event:monster_death",
    "player_died": "event:player_death",
}
_ID_TRAITS = {"monster_id": "monster", "weapon_id": "weapon", "stage": "stage", "character_id": "character"}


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
            for places in _windows(source, ticks, set(pinned_ticks)):
                covered = frames[start + int(places[0]) : start + int(places[-1]) + 1]
                clips.append(_clip(source, covered, (places - places[0]).tolist()))
    return clips


def _windows(source: ClipSource, ticks: list[int], pinned: set[int]) -> Iterator[NDArray[np.int64]]:
    fps = source.spec.fps
    even_us = np.rint(np.arange(len(ticks)) * 1e6 / fps).astype(np.int64)
    timeline = source.timeline(ticks[0], ticks[-1]) if source.timeline else Timeline(even_us, fps)
    window_at = partial(timeline.window, frames=CLIP_FRAMES, fps=CLIP_FPS)
    pins = [
        place
        for place, tick in enumerate(ticks)
        if tick in pinned and window_at(place) is not None and source.can_start_at(tick)
    ]
    place = 0
    while place < len(ticks) and (places := window_at(place)) is not None:
        if (pin := next((pin for pin in pins if place <= pin <= places[-1]), place)) != place:
            place = pin
        elif source.can_start_at(ticks[place]):
            yield places
            place = int(places[-1]) + 1
        else:
            place += 1


def _clip(source: ClipSource, covered: pl.DataFrame, offsets: list[int]) -> dict[str, Any]:
    shown = covered[offsets]
    segments = list(_segments(shown, source.spec))
    game = f"{source.spec.game}/" if source.spec.game else ""
    traits = {
        *(
            f"{kind}:{game}{id_}"
            for column, kind in _ID_TRAITS.items()
            for id_ in set(covered[column]) - {None}
        ),
        *(f"category:{segment['category']}" for segment in segments if segment["category"]),
        *(f"condition:{word}" for cond in set(covered["monster_cond"]) for word in conditions(cond)),
        # An event at the first frame happened before the clip.
        *(event for column, event in _EVENTS.items() if covered[column][1:].sum()),
    }
    if shown["half"][0] == OTHER:
        traits |= {f"action:{game}{name}" for segment in segments if (name := _action_name(segment))}
        traits |= {f"input:{name}" for name in source.inputs_used(shown["tick"][0], shown["tick"][-1])}
    return {
        "clip_id": clip_id(source.session, shown["tick"][0]),
        "sample_id": shown["sample_id"][0],
        "half": shown["half"][0],
        "ticks": shown["tick"].to_list(),
        "frames": shown["frame"].to_list(),
        "traits": sorted(traits),
        "segments": segments,
    }


def _action_name(segment: dict[str, Any]) -> str:
    return segment["name"] or "/".join(str(segment[id_]) for id_ in ACTION if segment[id_] is not None)


def _segments(shown: pl.DataFrame, spec: SessionSpec) -> Iterator[dict[str, Any]]:
    ticks, actions = shown["tick"].to_list(), shown.select(*ACTION, "movement").rows()
    for (*action, movement), run in groupby(range(len(ticks)), key=actions.__getitem__):
        indexes = list(run)
        yield {
            "first_index": indexes[0],
            "last_index": indexes[-1],
            "first_tick": ticks[indexes[0]],
            "last_tick": ticks[indexes[-1]],
            **dict(zip(ACTION, action, strict=True)),
            **spec.names.of_action(*action).model_dump(),
            **({"name": movement_in_words(movement), "category": "movement"} if movement else {}),
        }
