"""The scores so far on each manifest. A model stays in the table until the user removes it."""

from contextlib import suppress
from dataclasses import dataclass, field

from wildworld_assets.bench.clip_sets import ClipSet, Json, write_if_changed
from wildworld_assets.bench.metrics import REFERENCES
from wildworld_assets.bench.request import Entry, full_file, full_folder
from wildworld_assets.errors import UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.output.folder import Output
from wildworld_assets.output.receipts import encode_document
from wildworld_assets.slips import did_you_mean

SCORES_KEY = "bench_scores/scores.json"
"""The latest, on whichever manifest."""


def _key(manifest: str | None) -> str:
    return f"bench_scores/frozen/{manifest}.json" if manifest else "bench_scores/current.json"


def earlier_scores(out: Output, manifest: str | None) -> Json | None:
    latest = out.read_document(SCORES_KEY)
    return latest if latest and latest["manifest"]["name"] == manifest else out.read_document(_key(manifest))


def store_scores(out: Output, scores: Json) -> None:
    latest = out.read_document(SCORES_KEY)
    if latest and latest["manifest"]["name"] != scores["manifest"]["name"]:
        write_if_changed(out.store, _key(latest["manifest"]["name"]), encode_document(latest))
    write_if_changed(out.store, SCORES_KEY, encode_document(scores))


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
    """Scored on other clips, and their files are not at hand. Each keeps its row, for when those clips return."""


def remembered(out: Output, clips: ClipSet, alignment: str, named: set[str]) -> Remembered:
    found = Remembered()
    if (earlier := earlier_scores(out, clips.name)) is None:
        return found
    setting = {key: earlier[key] for key in ("manifest", "alignment")}
    known = {name: setting | {"row": row} for name, row in earlier["rows"].items()} | earlier.get(
        "set_aside", {}
    )
    for name, scored in known.items():
        if name in named or name in REFERENCES:
            continue
        entry = Entry(**scored["row"].get("entry", {}))
        if are_on(scored, clips, alignment):
            found.rows[name] = scored["row"]
        elif entry.videos and _is_at_hand(entry):
            found.again[name] = entry
        else:
            found.set_aside[name] = scored
    return found


def forget(out: Output, manifest: str | None, names: list[str]) -> None:
    scores = earlier_scores(out, manifest) or {"rows": {}}
    models = {*scores["rows"], *scores.get("set_aside", ())} - {*REFERENCES}
    if unknown := sorted(set(names) - models):
        raise UsageError(f"no model is remembered as {unknown[0]}{did_you_mean(unknown[0], models)}.")
    for part in ("rows", "set_aside"):
        scores[part] = {name: row for name, row in scores.get(part, {}).items() if name not in names}
    store_scores(out, scores)
