"""What every run mends in the benchmark's inputs, with no decoding."""

from wildworld_assets.bench.clip_sets import (
    CLIP_DOCUMENT,
    FROZEN,
    INDEX_KEY,
    INPUTS,
    ClipSet,
    Json,
    remove_clip,
    tables_version,
    update_pose_file,
)
from wildworld_assets.engine.project import Project
from wildworld_assets.hashing import digest
from wildworld_assets.output.folder import Output
from wildworld_assets.output.ingredients import with_current_keys
from wildworld_assets.output.tables import ENGINE_STATES
from wildworld_assets.sources.log_stage import WITHHELD_FACT
from wildworld_assets.wording import some_of


def _may_hold_typed_keys(clips: ClipSet, clip: Json, out: Output) -> bool:
    """Whether its files were written from a log of which something has been withheld since."""
    states = out.receipt(ENGINE_STATES, clip["session"])
    if states is not None and WITHHELD_FACT not in states.facts:
        return False
    made = out.read_document(clips.key(clip, CLIP_DOCUMENT))
    if not made or not out.store.info(clips.key(clip, "inputs.npz")):
        return False
    made_from = with_current_keys(made.get("fingerprint", {})).get("clip.tables")
    return made_from != digest(tables_version(out, clip["session"]))


def _warn_of_frozen_sets(project: Project) -> None:
    out = project.out
    for key in out.store.files(FROZEN):
        name, _, file = key.partition("/")
        if file != "manifest.json" or not (manifest := out.read_document(f"{FROZEN}/{key}")):
            continue
        clips = ClipSet(out.store, name, manifest)
        if typed := [clip["clip_id"] for clip in clips.clips if _may_hold_typed_keys(clips, clip, out)]:
            project.observer.warn(
                f"the frozen manifest {name} may hold keys that were typed outside play, in {some_of(typed, 3)}. "
                f"To replace it, do `wildworld bench freeze NEW_NAME` and delete {out.store.uri(clips.folder)}."
            )


def mend_inputs(project: Project) -> None:
    out = project.out
    _warn_of_frozen_sets(project)
    if (index := out.read_document(INDEX_KEY)) is None:
        return
    clips = ClipSet(out.store, None, index)
    for clip in clips.clips:
        folder = f"{INPUTS}/{clip['clip_id']}"
        if _may_hold_typed_keys(clips, clip, out):
            why = (
                "they may hold keys that were typed outside play. `wildworld bench inputs` writes them again"
            )
            remove_clip(out, folder, why)
            # These name the keys.
            clip["traits"], index["coverage"] = [], {}
            out.write_document(INDEX_KEY, index)
        else:
            update_pose_file(out.store, folder, clips.size)
