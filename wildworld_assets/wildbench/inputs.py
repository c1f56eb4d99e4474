"""The stage that writes the benchmark's inputs, and freezing them under a name."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from wildworld_assets.curation.read_log import WITHHELD_KEY
from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES, parse_clip_id
from wildworld_assets.dataset.camera import CLIP_SIZE, CameraTrack
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.library import Library
from wildworld_assets.dataset.window_table import SessionCaptions
from wildworld_assets.engine.fingerprints import changed_keys
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.errors import CaptureError, ForeignFileError, StorageError, UsageError
from wildworld_assets.exports.export_folder import subfolders
from wildworld_assets.hashing import digest
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.storage import Store, remove
from wildworld_assets.storage.documents import encode_document
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS, RAW_STREAMS
from wildworld_assets.video.encoding import Size
from wildworld_assets.wildbench.clip_folder import (
    FILES,
    MANIFEST_KEY,
    OPTIONAL_FILES,
    TRUTH,
    VIDEO,
    Truth,
    clip_files,
)
from wildworld_assets.wildbench.workers import in_threads
from wildworld_assets.wording import listed, some_of

Json = dict[str, Any]
INPUTS, FROZEN = "bench_inputs", "bench_frozen"
_CODE_VERSION = 1
_POSE_FILE = "camera.txt"
CLIP_DOCUMENT = "clip.json"
# Not inside INPUTS, so that all that is in there is a clip.
INDEX_KEY = "bench_manifest/inputs.json"
_SOURCE_TABLES = (RAW_STREAMS, QR_TIMESTAMPS, ENGINE_STATES, ALIGNED_SAMPLES)


@dataclass(frozen=True)
class ClipSet:
    """A manifest with its clips' folders."""

    store: Store
    name: str | None
    """None for the current one."""
    manifest: Json
    """With `size`, and a `version` for each clip that stands for its true video and its truth."""

    @property
    def folder(self) -> str:
        return f"{FROZEN}/{self.name}" if self.name else INPUTS

    @property
    def clips(self) -> list[Json]:
        return list(self.manifest["clips"])

    @property
    def size(self) -> Size:
        height, width = self.manifest["size"]
        return height, width

    def key(self, clip: Json, file: str) -> str:
        return f"{self.folder}/{clip['clip_id']}/{file}"

    def truth(self, clip: Json) -> Truth:
        return Truth.read(self.store.read(self.key(clip, TRUTH)))


def write_if_changed(store: Store, key: str, content: bytes) -> None:
    """Writes `content` to `key`, unless the file holds that already."""
    with suppress(FileNotFoundError):
        if store.read(key) == content:
            return
    store.write(key, content)


def current_manifest(out: Output) -> Json:
    """The live dataset's manifest. Raises UsageError if there is none, or it has no clip."""
    if (manifest := out.read_document(MANIFEST_KEY)) is None:
        raise UsageError(
            f"{out.store.uri()} has no manifest. Make it with `wildworld run CAPTURES --out OUT`."
        )
    if not manifest["clips"]:
        raise UsageError(
            "the manifest holds no clip. A clip takes five seconds of kept play in a held-out session, "
            "in combat if the game has it: "
            "raise bench.test_share, or name sessions in bench.pinned_splits, and run `wildworld run` again."
        )
    manifest.pop("fingerprint", None)
    return manifest


def _prompt(out: Output, clip: Json) -> str:
    return SessionCaptions(out, clip["session"]).of(np.array(clip["ticks"]))


def tables_version(out: Output, session: str) -> list[str | None]:
    """The data versions of the tables that the session's clips are made from."""
    receipts = [out.receipt(table, session) for table in _SOURCE_TABLES]
    return [receipt.data_version if receipt else None for receipt in receipts]


def update_pose_file(store: Store, folder: str, size: Size) -> None:
    """From format 1, in which VideoX-Fun misreads the field of view."""
    with suppress(FileNotFoundError):
        text = store.read(f"{folder}/{_POSE_FILE}").decode(errors="replace")
        if text.partition("\n")[0].endswith("format=1"):
            rewritten = CameraTrack.from_pose_file(text, size).pose_file(CLIP_FPS)
            write_if_changed(store, f"{folder}/{_POSE_FILE}", rewritten.encode())


def _fingerprint(project: Project, clip: Json, prompt: str, size: Size) -> Fingerprint:
    """Without the capture at hand it lacks one part, so inputs that exist can be scored on any machine."""
    inputs: dict[str, object] = {
        "code": _CODE_VERSION,
        "clip": [clip, prompt, size, *(["all bones"] if project.thresholds.clips.all_bones else [])],
        "clip.tables": tables_version(project.out, clip["session"]),
    }
    with suppress(StorageError):
        if not (capture := capture_at(project.captures, clip["session"])).is_waiting:
            inputs["spec.described"] = capture.spec.model_dump(
                include={"game", "skeleton_edges", "depth", "rgb"}
            )
            if not project.thresholds.clips.all_bones:
                depth = SessionFootage(project.out, capture).depth_meaning
                inputs |= {"depth_scale": depth} if depth else {}
    return {name: digest(value) for name, value in inputs.items()}


def _update_clip(project: Project, clip: Json, size: Size) -> str:
    """Gives the clip's version."""
    out, folder = project.out, f"{INPUTS}/{clip['clip_id']}"
    prompt, key = _prompt(out, clip), f"{folder}/{CLIP_DOCUMENT}"
    fingerprint, made = _fingerprint(project, clip, prompt, size), out.read_document(key)
    made = made if made and made.get("clip_id") == clip["clip_id"] else None
    if (
        made
        and "version" in made
        and fingerprint.keys().isdisjoint(changed_keys(made["fingerprint"], fingerprint))
        and {*FILES} <= {*out.store.files(folder)}
    ):
        update_pose_file(out.store, folder, size)
        return str(made["version"])
    if "spec.described" not in fingerprint:
        where = project.captures.uri(clip["session"])
        raise CaptureError(
            f"{where} holds no capture. Put it back, or run `wildworld run` to drop its clips."
        )
    footage = Library(out, project.captures).footage(clip["session"])
    files = dict(clip_files(footage, clip, prompt, size, all_bones=project.thresholds.clips.all_bones))
    if not made and (found := out.store.files(folder).keys() & {*FILES, CLIP_DOCUMENT}):
        raise ForeignFileError(out.store.uri(f"{folder}/{min(found)}"))
    # Claims the folder, so that an interrupted clip is written again.
    out.write_document(key, {"clip_id": clip["clip_id"]})
    for name, content in files.items():
        out.store.write(f"{folder}/{name}", content)
    version = xxhash.xxh3_128_hexdigest(files[VIDEO] + files[TRUTH])
    out.write_document(
        key,
        clip
        | {
            "size": size,
            "fps": CLIP_FPS,
            "version": version,
            "fingerprint": fingerprint,
            "bytes": {name: len(content) for name, content in files.items()},
        },
    )
    return version


def _is_ours(out: Output, folder: str) -> bool:
    return folder == f"{INPUTS}/{(out.read_document(f'{folder}/{CLIP_DOCUMENT}') or {}).get('clip_id')}"


def remove_clip(out: Output, folder: str, why: str) -> None:
    """Removes our files from a clip's `folder`. `why` is shown to the user."""
    sizes = (out.read_document(f"{folder}/{CLIP_DOCUMENT}") or {}).get("bytes", {})
    # The pose file may have been rewritten since.
    sizes.pop(_POSE_FILE, None)
    listed = {f"{folder}/{name}": sizes.get(name) for name in (*FILES, *OPTIONAL_FILES, CLIP_DOCUMENT)}
    remove(out.store, listed, why=why)


def _remove_departed(project: Project, folder: str) -> None:
    if not _is_ours(project.out, folder):
        return
    session = parse_clip_id(folder.rpartition("/")[2])[0]
    if not (session in project.captures.names() and capture_at(project.captures, session).is_waiting):
        remove_clip(project.out, folder, "their clip has left the benchmark's manifest")


def update_inputs(project: Project, size: Size | None = None) -> ClipSet:
    """Writes the inputs of each clip that is out of date. With no `size`: the last one, or else the paper's."""
    out, manifest = project.out, current_manifest(project.out)
    height, width = size or (out.read_document(INDEX_KEY) or {}).get("size", CLIP_SIZE)
    clips = manifest["clips"]
    project.observer.frames_expected(INPUTS, len(clips) * CLIP_FRAMES)
    versions = in_threads(lambda clip: _update_clip(project, clip, (height, width)), clips, project.jobs)
    made = []
    for version, clip in zip(versions, clips, strict=True):
        made.append(clip | {"version": version})
        project.observer.frames_done(INPUTS, CLIP_FRAMES)
    manifest |= {"size": [height, width], "clips": made}
    write_if_changed(out.store, INDEX_KEY, encode_document(manifest))
    for folder in subfolders(out.store, INPUTS) - {f"{INPUTS}/{clip['clip_id']}" for clip in clips}:
        _remove_departed(project, folder)
    return ClipSet(out.store, None, manifest)


def check_name(name: str) -> None:
    """Raises UsageError if `name` cannot name a frozen manifest."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError(f"{name!r} cannot name a manifest. Use up to 64 letters, digits, dots and dashes.")


def _frozen_key(name: str) -> str:
    check_name(name)
    return f"{FROZEN}/{name}/manifest.json"


def open_clips(out: Output, name: str | None = None) -> ClipSet:
    """The clips frozen under `name`, or those that `update_inputs` last wrote."""
    if (manifest := out.read_document(_frozen_key(name) if name else INDEX_KEY)) is None:
        if not name:
            raise UsageError("the benchmark has no inputs yet. Make them with `wildworld bench inputs`.")
        names = sorted(key.split("/")[0] for key in out.store.files(FROZEN) if key.endswith("/manifest.json"))
        remedy = f"There is {listed(names)}." if names else "Freeze one with `wildworld bench freeze NAME`."
        raise UsageError(f"no manifest is frozen as {name}. {remedy}")
    clips = ClipSet(out.store, name or None, manifest)
    present = {f"{clips.folder}/{key}" for key in out.store.files(clips.folder)}
    for key in (clips.key(clip, file) for clip in clips.clips for file in (VIDEO, TRUTH)):
        if key not in present:
            remedy = "Restore it from a copy." if name else "Run `wildworld bench inputs`."
            raise StorageError(f"{out.store.uri(key)} has gone. {remedy}")
    return clips


def freeze(out: Output, name: str) -> ClipSet:
    """Copies the inputs too, so that the frozen set outlives its captures. A name is never given again."""
    current = open_clips(out)
    frozen = ClipSet(out.store, name, current.manifest)
    if (existing := out.read_document(_frozen_key(name))) is None:
        for clip in current.clips:
            optional = out.store.files(f"{INPUTS}/{clip['clip_id']}").keys() & OPTIONAL_FILES
            for file in (*FILES, *optional, CLIP_DOCUMENT):
                out.store.write(frozen.key(clip, file), out.store.read(current.key(clip, file)))
        out.write_document(_frozen_key(name), current.manifest)
    elif existing["clips"] != current.clips:
        raise UsageError(f"other clips are frozen as {name} ({existing['hash']}). Choose another name.")
    return frozen


def _may_hold_typed_keys(clips: ClipSet, clip: Json, out: Output) -> bool:
    """Whether its files were written from a log of which something has been withheld since."""
    states = out.receipt(ENGINE_STATES, clip["session"])
    if states is not None and WITHHELD_KEY not in states.metadata:
        return False
    made = out.read_document(clips.key(clip, CLIP_DOCUMENT))
    if not made or not out.store.info(clips.key(clip, "inputs.npz")):
        return False
    now = {"clip.tables": digest(tables_version(out, clip["session"]))}
    return "clip.tables" in changed_keys(made.get("fingerprint", {}), now)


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


def fix_inputs(project: Project) -> None:
    """Removes older inputs that may hold typed keys, and rewrites older pose files."""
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
