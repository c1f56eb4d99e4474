"""Working out what an export of the first release holds, since it stored no `Contents`."""

from dataclasses import replace
from typing import Any

from wildworld_assets.engine.output import RETIRED
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import read_last_run
from wildworld_assets.exports.contents import Contents, Options, Origin, had_input_withheld
from wildworld_assets.exports.export_folder import INDEX_FILE
from wildworld_assets.exports.standalone import (
    LEROBOT,
    WEBDATASET,
    published_index,
    session_versions,
)
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES
from wildworld_assets.tables.training import SAMPLE_CONTENTS


def _all_kept(project: Project, sessions: list[str]) -> Contents:
    columns = ["session", "first_tick", "last_tick"]
    rows = (row for session in sessions for row in project.out.read(SAMPLE_CONTENTS, session, columns).rows())
    contents = Contents.of(project, rows)
    # An export that has no contents is from before any input was withheld.
    for session, origin in contents.origins.items():
        if had_input_withheld(project, session):
            origin.states = ""
    contents.finished = True
    return contents


def older_webdataset_contents(project: Project) -> Contents | None:
    """The contents of the project's shards, or None if their export was interrupted."""
    index = project.out.read_document(f"{WEBDATASET}/{INDEX_FILE}")
    receipt = project.out.read_document(f"{WEBDATASET}/receipt.json") or {}
    # An empty entry is of a shard that was being written, and then the index may be of another run.
    if not index or not all(receipt["files"].values()):
        return None
    now, before = session_versions(project, "train"), index["fingerprint"]
    contents = _all_kept(project, [session for session in before if now.get(session) == before[session]])
    for session in before:
        if session in contents.spans:
            contents.origins[session].split = "train"
        else:
            contents.origins[session], contents.spans[session] = Origin(split="train"), []
    contents.options = Options(clips=index["totals"]["settings"], seed=index["totals"]["seed"])
    return contents


def older_lerobot_contents(project: Project) -> tuple[Contents, dict[str, Any]]:
    """The contents and totals of the project's LeRobot export.

    Every session counts as changed: the export has both splits in one folder, and no statistics for each episode.
    """
    out = project.out
    index = out.read_document(f"{LEROBOT}/{INDEX_FILE}") or {}
    totals = index.get("totals", {})
    sessions = list(index.get("fingerprint") or out.sessions(SAMPLE_CONTENTS))
    shape = {}
    if totals:
        shape = {"fps": round(totals["fps"]), "height": totals["size"][0], "width": totals["size"][1]}
    contents = Contents(
        options=Options(clips=shape),
        origins={session: Origin() for session in sessions},
        spans={session: [] for session in sessions},
        finished=out.store.size_bytes(f"{LEROBOT}/meta/info.json") is not None,
    )
    return contents, totals


def older_plugin_contents(project: Project, name: str) -> Contents | None:
    """The contents of the plug-in's export `name`, or None if the tables or settings were written after it."""
    out, store = project.out, project.out.store
    tables = (ENGINE_STATES, ALIGNED_SAMPLES, SAMPLE_CONTENTS)
    files = [file for table in tables for file in store.files(table.name).values()]
    changes_s = [file.modified_s for file in (*files, store.info("last_run.json")) if file]
    # A table keeps its time when it is retired.
    retired = store.files(f"{RETIRED}/{SAMPLE_CONTENTS.name}").values()
    changes_s += [max(file.modified_s, file.touched_ns / 1e9) for file in retired]
    index, last_run = store.info(f"{name}/{INDEX_FILE}"), read_last_run(out)
    is_whole = "fingerprint" in (published_index(out, name) or {})
    if not (is_whole and index and last_run) or max(changes_s) > index.modified_s:
        return None
    return _all_kept(replace(project, thresholds=last_run.thresholds), out.sessions(SAMPLE_CONTENTS))
