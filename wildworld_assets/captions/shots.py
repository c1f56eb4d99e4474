"""What a model is shown and told of each segment. No threshold can change either for a given segment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from wildworld_assets.captions.template import Row, action_in_words, movement_in_words
from wildworld_assets.capture.spec import NameKind, SessionSpec
from wildworld_assets.curation.kept_frames import ACTION, States, conditions, kept_pairs, kept_pieces
from wildworld_assets.curation.segments import in_whole_runs, whole_samples
from wildworld_assets.hashing import digest
from wildworld_assets.llm import spread
from wildworld_assets.llm.prompt import Recipe, quoted

SHORT_SIDE_PIXELS = 480

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Shot:
    frames: list[int]
    data: str
    """The engine's account, quoted."""
    key: str


def once_a_second(frames: Sequence[int], fps: float, limit: int) -> list[int]:
    """Centred on the segment. One that is too long for that gets `limit` frames, evenly spread."""
    count = int((len(frames) - 1) / fps) + 1
    if count > limit or fps <= 1:
        return spread(frames, limit)
    start = (len(frames) - 1 - round((count - 1) * fps)) // 2
    return [frames[start + round(second * fps)] for second in range(count)]


def _log_pieces(ticks: pl.DataFrame, states: States) -> Iterator[pl.DataFrame]:
    everything = {"sample_id": "", "first_tick": 0, "last_tick": ticks["tick"].max(), "kept": True}
    pieces = kept_pieces(ticks.select("tick", frame="tick"), pl.DataFrame([everything]), states)
    return (piece.frames for piece in pieces)


def whole_log(ticks: pl.DataFrame, states: States) -> pl.DataFrame:
    """`KeptFrames.frames` as if all these ticks made one sample."""
    return pl.concat(_log_pieces(ticks, states))


def _accounts(segments: pl.DataFrame, states: States) -> Iterator[Row]:
    """Taken from the log, not the sample: a trim just before a segment would hide its first tick's damage."""
    spans = segments.select("first_tick", "last_tick", sample_id=pl.int_range(pl.len()), kept=True)
    every_tick = pl.select(tick=pl.int_range(segments["last_tick"][-1] + 1))
    pieces = (kept_pairs(piece.drop("sample_id"), spans) for piece in _log_pieces(every_tick, states))
    for ticks in in_whole_runs(pieces, ["sample_id"]):
        levels = ticks.group_by("sample_id").agg(
            first_hp=pl.col("hp").first(),
            last_hp=pl.col("hp").last(),
            distance=pl.col("monster_distance").median(),
        )
        accounts = whole_samples(ticks).join(levels, on="sample_id", maintain_order="left")
        own = segments.select("frames", *ACTION, "movement")[accounts["sample_id"]]
        yield from accounts.with_columns(own).iter_rows(named=True)


def _tidy(value: Any) -> Any:
    """Leaves out what is unknown or did not happen, so that the model is not led to mention it."""
    if isinstance(value, dict):
        tidied = {key: _tidy(item) for key, item in value.items()}
        return {key: item for key, item in tidied.items() if item not in (None, "", {})}
    if isinstance(value, float):
        return round(value, 1)
    return value[:_LONGEST_NAME] if isinstance(value, str) else value


def _in_words(run: Row, spec: SessionSpec) -> object:
    def called(kind: NameKind, id_: int | None) -> str | None:
        return None if id_ is None else spec.names.of(kind, id_) or f"{kind} {id_}"

    action = [run[column] for column in ACTION]
    player = {
        "character": called("npc", run["character_id"]),
        "weapon": called("weapon", run["weapon_id"]),
        "action": movement_in_words(run["movement"])
        if run["movement"]
        else action_in_words(spec.names, *action),
        "kind_of_action": spec.names.of_action(*action).category,
        "health_at_start": run["first_hp"],
        "health_at_end": run["last_hp"],
        "health_lost": run["damage_taken"] or None,
        "falls": run["player_died"] or None,
    }
    monster = {
        "name": called("monster", run["monster_id"]),
        "condition": ", ".join(conditions(run["monster_cond"])),
        "distance": run["distance"],
    }
    account = {
        "view": spec.view,
        "seconds": max(0.1, run["frames"] / spec.fps),
        "place": called("stage", run["stage"]),
        "mode": run["mode"],
        "player": player,
        "companions": max(0, run["npc_count"] - 1) or None,
        "nearest_monster": monster,
        "health_lost_by_monsters": run["damage_dealt"] or None,
        "a_monster_dies": run["monster_died"] or None,
    }
    return _tidy(account)


def plan_shots(
    segments: pl.DataFrame, frames: pl.Series, states: States, spec: SessionSpec, recipe: Recipe
) -> list[Shot]:
    """One per row of `action_segments`. `frames` are the RGB frames that those rows tile."""
    shots, start = [], 0
    for account in _accounts(segments, states) if segments.height else ():
        chosen = once_a_second(frames.slice(start, account["frames"]).to_list(), spec.fps, recipe.limit)
        data = quoted(_in_words(account, spec))
        key = digest([recipe.prompt.version, data, chosen, spec.rgb.crop, SHORT_SIDE_PIXELS])
        shots.append(Shot(chosen, data, key))
        start += account["frames"]
    return shots
