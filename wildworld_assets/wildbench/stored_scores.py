"""The scores so far on each manifest. A model stays in the table until the user removes it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.storage.documents import encode_document
from wildworld_assets.wildbench.inputs import ClipSet, Json, write_if_changed
from wildworld_assets.wildbench.measurer import drop_unused
from wildworld_assets.wildbench.metrics.catalog import (
    FRECHET,
    OLD_TRACK_BACKEND,
    REFERENCES,
    TRACK_BACKEND,
    TRUE_VIDEO,
)
from wildworld_assets.wildbench.metrics.perceptual import is_outdated, row_distance
from wildworld_assets.wildbench.request import Entry, full_file, full_folder
from wildworld_assets.wording import did_you_mean

SCORES_KEY = "bench_scores/scores.json"
"""The latest, on whichever manifest."""
_FROZEN = "bench_scores/frozen"

FindLeak = Callable[[str, Sequence[str]], str | None]
"""From a folder of videos and the clips' ids: that their model was trained on some of those clips, in words."""


def _key(manifest: str | None) -> str:
    return f"{_FROZEN}/{manifest}.json" if manifest else "bench_scores/current.json"


def earlier_scores(out: Output, manifest: str | None) -> Json | None:
    """The stored scores on the frozen `manifest`, or with None on the current one. None if there are none."""
    latest = out.read_document(SCORES_KEY)
    return latest if latest and latest["manifest"]["name"] == manifest else out.read_document(_key(manifest))


def store_scores(out: Output, scores: Json) -> None:
    """Stores `scores` as the latest, and removes the cached measurements that no row uses."""
    latest = out.read_document(SCORES_KEY)
    if latest and latest["manifest"]["name"] != scores["manifest"]["name"]:
        write_if_changed(out.store, _key(latest["manifest"]["name"]), encode_document(latest))
    write_if_changed(out.store, SCORES_KEY, encode_document(scores))
    drop_unused(out, _all_clip_scores(out, scores))


def _all_clip_scores(out: Output, latest: Json) -> list[Json]:
    """Of every remembered row, on any manifest."""
    frozen = [name.removesuffix(".json") for name in out.store.files(_FROZEN) if name.endswith(".json")]
    others = {None, *frozen} - {latest["manifest"]["name"]}
    documents = [latest, *filter(None, (out.read_document(_key(manifest)) for manifest in others))]
    return [
        score
        for scores in documents
        for scored in _known(scores).values()
        for score in scored["row"]["clips"]
    ]


def _known(scores: Json) -> dict[str, Json]:
    """Each `row`, with the `manifest` and `alignment` that it was scored on."""
    setting = {key: scores[key] for key in ("manifest", "alignment")}
    return {name: setting | {"row": row} for name, row in scores["rows"].items()} | dict(
        scores.get("set_aside", {})
    )


def _with_its_tracker_named(row: Json) -> Json:
    """An earlier tracker's figure must not pass for one that compares with today's."""
    if "tracker" in row or row["backends"]["state_alignment"] != TRACK_BACKEND:
        return row
    return row | {"backends": row["backends"] | {"state_alignment": OLD_TRACK_BACKEND}}


def _cached_features(out: Output, score: Json) -> Json:
    """By image model."""
    measured = out.read_document(score["measurements"]) if score.get("measurements") else None
    parts = (measured or {}).items()
    return {part: found[FRECHET] for part, found in parts if isinstance(found, dict) and FRECHET in found}


def _frechet_from_cache(out: Output, row: Json, true_row: Json) -> Json | None:
    """None unless the cache has every video's features, and from one image model only."""
    true = [_cached_features(out, score) for score in true_row["clips"]]
    found = [_cached_features(out, score) if score["has_video"] else None for score in row["clips"]]
    models = set.intersection(*(set(features) for features in (*true, *found) if features is not None))
    if len(models) != 1:
        return None
    model = models.pop()
    return row_distance([own[model] for own in true], [own[model] if own else None for own in found])


def with_todays_frechet(out: Output, rows: dict[str, Json]) -> dict[str, Json]:
    """`rows`, with each Fréchet distance of an earlier release computed again from cached features."""
    return {
        name: row | {FRECHET: _frechet_from_cache(out, row, rows[TRUE_VIDEO])}
        if is_outdated(row.get(FRECHET))
        else row
        for name, row in rows.items()
    }


def described(clips: ClipSet) -> Json:
    """All that tells two sets of clips apart."""
    return {
        "hash": clips.manifest["hash"],
        "name": clips.name,
        "clips": len(clips.clips),
        "size": clips.manifest["size"],
        "inputs": digest([clip["version"] for clip in clips.clips]),
    }


def are_on(scores: Json, clips: ClipSet, alignment: str) -> bool:
    """Whether `scores` were made on these very clips, with this alignment."""
    return bool(scores["alignment"] == alignment) and scores["manifest"].items() <= described(clips).items()


def _is_at_hand(entry: Entry) -> bool:
    with suppress(UsageError):
        return all(
            [
                *map(full_folder, filter(None, (entry.videos, entry.poses, entry.tracks))),
                *map(full_file, entry.vbench),
            ]
        )
    return False


@dataclass
class Remembered:
    """The models that were scored before, and are not named now."""

    rows: dict[str, Json] = field(default_factory=dict)
    """Scored on these very clips."""
    again: dict[str, Entry] = field(default_factory=dict)
    """To be scored again, since the clips or the alignment have changed."""
    set_aside: dict[str, Json] = field(default_factory=dict)
    """Scored on other clips, and their files are not at hand. Each keeps its row, for when those clips return.

    Or trained on some of these clips, which `leak` then says.
    """


def remembered(
    out: Output, clips: ClipSet, alignment: str, named: set[str], find_leak: FindLeak
) -> Remembered:
    """The models that were scored before, but for those `named`, sorted by whether their scores still hold."""
    found, clip_ids = Remembered(), [clip["clip_id"] for clip in clips.clips]
    if (earlier := earlier_scores(out, clips.name)) is None:
        return found
    for name, scored in _known(earlier).items():
        if name in named or name in REFERENCES:
            continue
        entry = Entry(**scored["row"].get("entry", {}))
        leak = find_leak(entry.videos, clip_ids) if entry.videos else None
        earlier_leak = scored.get("leak") if scored.get("leak_on") == clips.manifest["hash"] else None
        if leak or earlier_leak:
            found.set_aside[name] = scored | {"leak": leak or earlier_leak, "leak_on": clips.manifest["hash"]}
        elif are_on(scored, clips, alignment):
            found.rows[name] = _with_its_tracker_named(scored["row"])
        elif entry.videos and _is_at_hand(entry):
            found.again[name] = entry
        else:
            found.set_aside[name] = scored
    return found


def forget(out: Output, manifest: str | None, names: list[str]) -> None:
    """Takes the models `names` out of the stored scores on `manifest`."""
    scores = earlier_scores(out, manifest) or {"rows": {}}
    models = {*scores["rows"], *scores.get("set_aside", ())} - {*REFERENCES}
    if unknown := sorted(set(names) - models):
        raise UsageError(f"no model is remembered as {unknown[0]}{did_you_mean(unknown[0], models)}.")
    for part in ("rows", "set_aside"):
        scores[part] = {name: row for name, row in scores.get(part, {}).items() if name not in names}
    store_scores(out, scores)
