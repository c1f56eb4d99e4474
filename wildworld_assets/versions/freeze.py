"""`wildworld freeze`: naming the dataset as it is now."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import orjson

from wildworld_assets.curation.encoded_videos import VIDEO_KEY, why_encode_again
from wildworld_assets.curation.kept_frames import kept_samples, picture_findings
from wildworld_assets.curation.splits import splits_of
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project, Session
from wildworld_assets.engine.stage import what_changed
from wildworld_assets.errors import ForeignFileError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.scan import changes_size, stamp_of, stored_hash
from wildworld_assets.storage import Listing, LocalStore, remove
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, DEPTH_SCALES, QR_TIMESTAMPS, RAW_STREAMS
from wildworld_assets.tables.training import SAMPLE_CONTENTS
from wildworld_assets.versions.card import version_card
from wildworld_assets.versions.frozen import (
    FROZEN_TABLES,
    SHARED_TABLES,
    VERSIONS,
    Json,
    manifest_key,
    open_version,
    settings_of,
    shared_key,
    shared_video_key,
    version_names,
)
from wildworld_assets.video import scan as scanning
from wildworld_assets.wording import counted, some_of

_COPIES_IN_FLIGHT = 16


def _not_current(session: str, why: str) -> UsageError:
    return UsageError(f"{session} is out of date: {why}. Run `wildworld run` first, and then freeze.")


def _check_current(session: Session) -> None:
    """Its tables must follow from one another, and from the files and the thresholds that the version will name."""
    for table in FROZEN_TABLES:
        if table is DEPTH_SCALES:
            continue
        if (receipt := session.receipt(table)) is None:
            raise _not_current(session.name, f"it has no {table.name}")
        now = session.project.graph.step_of[table.name].fingerprint(session)
        if why := what_changed(receipt.fingerprint, now) or why_encode_again(
            session.project.out, receipt.metadata
        ):
            raise _not_current(session.name, why)


def _pictures_hash(capture: Capture, file: str) -> str:
    with capture.local_file(file) as path:
        return scanning.content_hash(path, name=file)


def _files(session: Session) -> dict[str, Json]:
    """A video is known by its pictures. The other files are in the tables, and need not be there again."""
    capture, spec, scan = session.capture, session.spec, session.metadata(QR_TIMESTAMPS)
    files: dict[str, Json] = {}
    for stream, file in spec.files.items():
        info, name = capture.listed_info(file), capture.listed_name(file)
        known = files.setdefault(file, {"name": name, "bytes": info.size_bytes, "stamp": stamp_of(info)})
        if stream == "rgb" and spec.rgb.span_s:
            known["span_s"] = list(spec.rgb.span_s)
        if stream == "rgb" and VIDEO_KEY in scan:
            known[VIDEO_KEY] = scan[VIDEO_KEY]
        elif stream in ("rgb", "depth") and "hash" not in known:
            known["hash"] = stored_hash(scan, stream) or _pictures_hash(capture, file)
            known["changes_size"] = changes_size(scan, stream)
    return files


def _folder(capture: Capture) -> str:
    return capture.name if capture.folder is None else capture.folder


def _content(project: Project) -> Json:
    captures, sessions, descriptions = list_captures(project.captures, allow_empty=True), {}, {}
    for name in project.out.sessions(ALIGNED_SAMPLES):
        if name not in captures or captures[name].is_waiting:
            raise _not_current(name, "its capture has gone")
        session = project.session(captures[name])
        _check_current(session)
        described = session.spec.model_dump(mode="json")
        descriptions[digest(described)] = described
        sessions[name] = {
            "split": splits_of(project).of(name),
            "folder": _folder(session.capture),
            "description": digest(described),
            "files": _files(session),
            "tables": {
                t.name: receipt.data_version for t in FROZEN_TABLES if (receipt := session.receipt(t))
            },
        }
    if left_out := sorted(captures.keys() - sessions.keys()):
        project.observer.warn(
            f"the version leaves out {counted(len(left_out), 'session')}, "
            f"failed, waiting or not yet run: {some_of(left_out, 5)}."
        )
    return settings_of(project.out, project.thresholds) | {"descriptions": descriptions, "sessions": sessions}


def _content_hash(content: Json) -> str:
    """Of all but where the captures lie, and when they were copied there."""

    def without_location(session: Json) -> list[Any]:
        files = {file: [known["bytes"], known.get("hash")] for file, known in session["files"].items()}
        return [session["split"], session["description"], files, session["tables"] | {RAW_STREAMS.name: None}]

    sessions = {name: without_location(session) for name, session in content["sessions"].items()}
    return hashlib.sha256(
        orjson.dumps(content | {"sessions": sessions}, option=orjson.OPT_SORT_KEYS)
    ).hexdigest()


def _listings(project: Project) -> dict[str, Listing]:
    return {table.name: project.out.store.files(table.name) for table in FROZEN_TABLES}


def _keep_tables(project: Project, sessions: Json, listed: dict[str, Listing]) -> None:
    """`listed` is from before the receipts were read. A sensor's run does not wait for commands."""
    store = project.out.store
    present = {f"{SHARED_TABLES}/{key}" for key in store.files(SHARED_TABLES)}
    sources = {
        key: (table, f"{name}.parquet")
        for name, session in sessions.items()
        for table, version in session["tables"].items()
        if (key := shared_key(table, version)) not in present
    }
    with ThreadPoolExecutor(1 if isinstance(store, LocalStore) else _COPIES_IN_FLIGHT) as pool:
        list(pool.map(lambda key: store.copy("/".join(sources[key]), key), sources))
    now = _listings(project)
    if replaced := [
        key for key, (table, file) in sources.items() if listed[table].get(file) != now[table].get(file)
    ]:
        remove(store, replaced)
        raise UsageError(
            "a run changed the dataset while it was being frozen. Freeze it again when that has ended."
        )


def _keep_videos(project: Project, sessions: Json) -> None:
    """A later run replaces the video of pictures that have changed."""
    store = project.out.store
    for session in sessions.values():
        for key in (known[VIDEO_KEY] for known in session["files"].values() if VIDEO_KEY in known):
            if not store.info(shared_video_key(key)):
                store.copy(key, shared_video_key(key))


def _totals(project: Project) -> Json:
    samples = kept_samples(project.out, project.thresholds.bench)
    return {
        "samples": samples.height,
        "sessions": samples["session"].n_unique(),
        "frames": samples["frames"].sum(),
        "seconds": samples["seconds"].sum(),
        **{split: (samples["split"] == split).sum() for split in ("train", "test")},
        "with_depth": samples["has_depth"].sum(),
        "games": sorted(set(samples["game"]) - {""}),
        "caption_sources": sorted(set(samples["source"]) - {None}),
        **picture_findings(project.out),
    }


def _name_for(out: Output, content_hash: str) -> str:
    same = (name for name in version_names(out) if open_version(out, name).manifest["hash"] == content_hash)
    return next(same, f"auto-{content_hash[:12]}")


def freeze(project: Project, name: str | None) -> Json:
    """Gives the manifest. Freezing the same content under its name again changes nothing.

    With no name, it is the version that has this content already, or a new one named after its hash.
    """
    listed = _listings(project)
    project, out = snapshot_of(project)
    content = _content(project)
    if not any(
        receipt.metadata["samples"]
        for s in content["sessions"]
        if (receipt := out.receipt(SAMPLE_CONTENTS, s))
    ):
        raise UsageError(
            f"{out.store.uri()} has no kept sample to freeze. See why in statistics/report.html."
        )
    content_hash = _content_hash(content)
    name = _name_for(out, content_hash) if name is None else name
    key, card_key = manifest_key(name), f"{VERSIONS}/{name}/README.md"
    if out.store.info(key):
        if (existing := open_version(out, name).manifest)["hash"] != content_hash:
            raise UsageError(
                f"{name} already names other content ({existing['hash'][:12]}). `wildworld diff {name}` says what "
                "differs. Choose another name."
            )
        return existing
    if out.store.info(card_key):
        raise UsageError(str(ForeignFileError(out.store.uri(card_key))))
    about = {"name": name, "hash": content_hash, "frozen_at": datetime.now(UTC).isoformat(timespec="seconds")}
    manifest = about | {"captures": project.captures.uri(), "totals": _totals(project)} | content
    _keep_videos(project, content["sessions"])
    _keep_tables(project, content["sessions"], listed)
    out.write_document(key, manifest, indent=False)
    out.store.write(card_key, version_card(manifest).encode())
    return manifest
