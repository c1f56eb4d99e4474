"""Bringing the release and the clips in line with sessions that have changed, with no video decoded."""

from contextlib import suppress
from dataclasses import replace

from wildworld_assets.capture.root import RGB_FILE, STATE_FILE, Capture
from wildworld_assets.curation.session import Session
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import WildWorldError
from wildworld_assets.exports.clips import CLIP_FILES, SESSIONS_FOLDER, VIDEO_FILE
from wildworld_assets.exports.export_folder import ExportFolder, has_receipt, subfolders
from wildworld_assets.exports.index_files import withdraw_index
from wildworld_assets.exports.release import RELEASE_FILES, RELEASE_FOLDER, Mending
from wildworld_assets.exports.stages import EXPORT_CLIPS, ExportStage, mend
from wildworld_assets.hashing import digest
from wildworld_assets.output.folder import Output
from wildworld_assets.output.ingredients import in_words, with_current_keys
from wildworld_assets.output.receipts import Receipt
from wildworld_assets.output.tables import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.sources.released.layout import DEPTH_FILE
from wildworld_assets.thresholds import ClipSettings
from wildworld_assets.wording import some_of

_LABELS = (ENGINE_STATES, ALIGNED_SAMPLES, QR_TIMESTAMPS)


def _changes(project: Project, stage: ExportStage, session: str, made: Receipt) -> list[str]:
    """The keys of its fingerprint that may have made its files wrong, and not merely old, as a new caption does."""
    now = {"code": str(stage.code_version), "split": digest(project.splits.of(session))}
    for table in (*_LABELS, FILTERED_SAMPLES):
        if receipt := project.out.receipt(table, session):
            now[table.name] = receipt.data_version
    # A log that cannot be read again, and may hold typed keys, loses its table.
    now.setdefault(ENGINE_STATES.name, "")
    before = with_current_keys(made.fingerprint)
    return [key for key, value in now.items() if before.get(key) != value]


def _tables_agree(out: Output, stage: ExportStage, session: str) -> bool:
    """They do not while the session is halfway through a run, or cannot be seen."""
    receipts = {table.name: receipt for table in stage.needs if (receipt := out.receipt(table, session))}
    return len(receipts) == len(stage.needs) and all(
        receipt.fingerprint.get(name, parent.data_version) == parent.data_version
        for receipt in receipts.values()
        for name, parent in receipts.items()
    )


def _withdraw_labels(out: Output, stage: ExportStage, sessions: set[str], why: str) -> None:
    """The videos stay, so that mending or exporting later encodes nothing."""
    if stage is EXPORT_CLIPS:
        folders = {key for name in sessions for key in subfolders(out.store, f"{SESSIONS_FOLDER}/{name}")}
    else:
        folders = {
            key
            for key in subfolders(out.store, RELEASE_FOLDER)
            if key.partition("/")[2].rpartition("-")[0] in sessions
        }
    names = CLIP_FILES if stage is EXPORT_CLIPS else (STATE_FILE, *RELEASE_FILES)
    labels = [name for name in names if name not in (VIDEO_FILE, RGB_FILE, DEPTH_FILE)]
    for key in sorted(folders):
        if has_receipt(out, key):
            ExportFolder(out, key).withdraw(*labels, why=why)


def mend_sessions(project: Project, stage: ExportStage, name: str) -> None:
    """`name` is the export's."""
    project, table, out = snapshot_of(project)[0], stage.tables[0], Output(project.out.store)
    why = f"their session has changed. `wildworld export {name}` makes them again"
    with_settings: dict[str, Project] = {}
    mended, unsafe, changed = [], set(), set()
    for session in project.out.sessions(table):
        made = project.out.receipt(table, session)
        if made is None or not (changes := _changes(project, stage, session, made)):
            continue
        settings = made.facts.get("settings")
        if (key := digest(settings)) not in with_settings:
            clips = ClipSettings.model_validate(settings) if settings else project.thresholds.clips
            thresholds = project.thresholds.model_copy(update={"clips": clips})
            with_settings[key] = replace(project, out=out, thresholds=thresholds)
        with suppress(WildWorldError, FileNotFoundError):
            if _tables_agree(project.out, stage, session):
                withdraw_index(out, table)
                own = Session(with_settings[key], Capture.at(project.captures, session))
                mend(stage, own, Mending(why, has_same_scan=QR_TIMESTAMPS.name not in changes))
                mended.append(session)
                changed.update(changes)
                continue
        if {*changes} - {"code", FILTERED_SAMPLES.name}:
            unsafe.add(session)
    if unsafe:
        withdraw_index(out, table)
        _withdraw_labels(out, stage, unsafe, why)
    if mended:
        project.observer.note(
            f"Brought {some_of(mended, 3)} up to date in {out.store.uri(name)}: {in_words(sorted(changed))} changed."
        )
