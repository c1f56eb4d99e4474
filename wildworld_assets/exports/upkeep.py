"""Keeping the exports that span sessions free of what has left the dataset, or the training split."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from wildworld_assets.engine.output import RETIRED
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.engine.remembered import read_last_run
from wildworld_assets.exports.contents import Audit, Contents, Options, Origin, had_input_withheld
from wildworld_assets.exports.export_folder import ExportFolder, has_receipt
from wildworld_assets.exports.index_files import INDEX_FILE
from wildworld_assets.exports.standalone import (
    CONTENTS_FILE,
    LEROBOT,
    WEBDATASET,
    is_free_name,
    published_index,
    put_contents,
    session_versions,
    stored_contents,
    unpublish,
)
from wildworld_assets.exports.webdataset import mend_webdataset
from wildworld_assets.hashing import digest
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES
from wildworld_assets.tables.training import SAMPLE_CONTENTS
from wildworld_assets.wording import counted, listed, some_of


def _all_kept(project: Project, sessions: list[str]) -> Contents:
    columns = ["session", "first_tick", "last_tick"]
    rows = (row for session in sessions for row in project.out.read(SAMPLE_CONTENTS, session, columns).rows())
    contents = Contents.of(project, rows)
    # An export that has no contents is from before any input was withheld.
    for session, origin in contents.origins.items():
        origin.states = "" if had_input_withheld(project, session) else origin.states
    contents.finished = True
    return contents


@dataclass(frozen=True)
class Upkeep(ABC):
    """Of one export. It is planned and updated as a `DatasetStage` is."""

    name: str

    def _read(self, project: Project) -> dict[str, Any] | None:
        return stored_contents(project.out, self.name)

    def _store(self, project: Project, contents: Contents, **others: Any) -> None:
        folder = ExportFolder(project.out, self.name)
        before = {
            key: value
            for key, value in (self._read(project) or {}).items()
            if key not in Contents.model_fields
        }
        put_contents(folder, contents, **before | others)
        folder.save()

    @abstractmethod
    def _adopt(self, project: Project) -> None:
        """Stores the contents of an export that has none, if they can be told."""

    @abstractmethod
    def _mend(self, audit: Audit, why: str) -> None: ...

    def _remove(self, project: Project, why: str) -> None:
        folder = ExportFolder(project.out, self.name)
        folder.withdraw(INDEX_FILE, *sorted(folder.files.keys() - {CONTENTS_FILE}), CONTENTS_FILE, why=why)
        folder.finish(why=why)

    def adopt(self, project: Project) -> None:
        if not self._read(project):
            self._adopt(project)

    def _audit(self, project: Project) -> Audit | None:
        return Audit(project, Contents.model_validate(stored)) if (stored := self._read(project)) else None

    def fingerprint(self, project: Project) -> Fingerprint:
        audit = self._audit(project)
        return {self.name: digest(audit and {name: now.model_dump() for name, now in audit.changed.items()})}

    def why_stale(self, project: Project) -> str | None:
        if (audit := self._audit(project)) is None:
            return "it does not say what it holds"
        return f"{some_of(sorted(audit.changed), 3)} changed" if audit.changed else None

    def update(self, project: Project) -> None:
        remedy = f"`wildworld export {self.name}` makes it anew"
        self.adopt(project)
        if (audit := self._audit(project)) is None:
            self._remove(
                project, f"nothing says which sessions the export held, and some may have left. {remedy}"
            )
        elif audit.faults:
            sessions: dict[str, list[str]] = {}
            for session, fault in sorted(audit.faults.items()):
                sessions.setdefault(fault, []).append(session)
            held = listed([f"{fault} ({some_of(names, 3)})" for fault, names in sessions.items()])
            self._mend(audit, f"the export held {held}. {remedy}")
        elif audit.changed:
            self._store(project, audit.afterwards(audit.contents.spans))


class _Shards(Upkeep):
    def _adopt(self, project: Project) -> None:
        index = project.out.read_document(f"{self.name}/{INDEX_FILE}")
        receipt = project.out.read_document(f"{self.name}/receipt.json") or {}
        # An empty entry is of a shard that was being written, and then the index may be of another run.
        if index and all(receipt["files"].values()):
            now, before = session_versions(project, "train"), index["fingerprint"]
            contents = _all_kept(
                project, [session for session in before if now.get(session) == before[session]]
            )
            for session in before:
                if session in contents.spans:
                    contents.origins[session].split = "train"
                else:
                    contents.origins[session], contents.spans[session] = Origin(split="train"), []
            contents.options = Options(clips=index["totals"]["settings"], seed=index["totals"]["seed"])
            self._store(project, contents)

    def _mend(self, audit: Audit, why: str) -> None:
        project = audit.project
        if dropped := mend_webdataset(audit, why):
            project.observer.warn(
                f"took {counted(dropped, 'clip')} out of {project.out.store.uri(self.name)}: {why}."
            )


class _Episodes(Upkeep):
    def _adopt(self, project: Project) -> None:
        """As changed throughout: it has both splits in one folder, and no statistics for each episode."""
        out = project.out
        index = out.read_document(f"{self.name}/{INDEX_FILE}") or {}
        totals = index.get("totals", {})
        sessions = list(index.get("fingerprint") or out.sessions(SAMPLE_CONTENTS))
        shape = (
            {"fps": round(totals["fps"]), "height": totals["size"][0], "width": totals["size"][1]}
            if totals
            else {}
        )
        contents = Contents(
            options=Options(clips=shape),
            origins={session: Origin() for session in sessions},
            spans={session: [] for session in sessions},
            finished=out.store.size_bytes(f"{self.name}/meta/info.json") is not None,
        )
        self._store(project, contents, fps=totals.get("fps"), size=totals.get("size"), totals=totals)

    def _mend(self, audit: Audit, why: str) -> None:
        # Imported late, since it brings pandas.
        from wildworld_assets.exports.lerobot import mend_lerobot

        project, before = audit.project, (self._read(audit.project) or {}).get("totals", {})
        if not any(origin.split for origin in audit.contents.origins.values()):
            why = f"an earlier release made the export. `wildworld export {self.name}` makes it anew"
        totals, uri = mend_lerobot(audit, why), project.out.store.uri(self.name)
        training = counted(totals["episodes"] - totals["held_out"], "episode")
        counts = f"{training} in {uri}, and {totals['held_out']:,} in {uri}_test"
        if (dropped := before.get("episodes", 0) - totals["episodes"]) > 0:
            project.observer.warn(f"took {counted(dropped, 'episode')} out, which leaves {counts}: {why}.")
        else:
            project.observer.note(f"Wrote LeRobot's rows and statistics again. There are now {counts}.")


class _Published(Upkeep):
    """A plug-in's files cannot be taken apart, so they go together."""

    def _read(self, project: Project) -> dict[str, Any] | None:
        return (published_index(project.out, self.name) or {}).get("contents")

    def _store(self, project: Project, contents: Contents, **others: Any) -> None:
        if index := published_index(project.out, self.name):
            project.out.write_document(
                f"{self.name}/{INDEX_FILE}", index | {"contents": contents.model_dump()}
            )

    def _adopt(self, project: Project) -> None:
        """It is of the dataset as that stands, if neither the tables nor the settings were written after it."""
        out, store = project.out, project.out.store
        tables = (ENGINE_STATES, ALIGNED_SAMPLES, SAMPLE_CONTENTS)
        files = [file for table in tables for file in store.files(table.name).values()]
        changes_s = [file.modified_s for file in (*files, store.info("last_run.json")) if file]
        # A table keeps its time when it is retired.
        retired = store.files(f"{RETIRED}/{SAMPLE_CONTENTS.name}").values()
        changes_s += [max(file.modified_s, file.touched_ns / 1e9) for file in retired]
        index, last_run = store.info(f"{self.name}/{INDEX_FILE}"), read_last_run(out)
        is_whole = "fingerprint" in (published_index(out, self.name) or {})
        if is_whole and index and last_run and max(changes_s) <= index.modified_s:
            as_it_was = replace(project, thresholds=last_run.thresholds)
            self._store(project, _all_kept(as_it_was, out.sessions(SAMPLE_CONTENTS)))

    def _remove(self, project: Project, why: str) -> None:
        if index := published_index(project.out, self.name):
            unpublish(project.out, self.name, index, why)

    def _mend(self, audit: Audit, why: str) -> None:
        self._remove(audit.project, why)


def spanning_exports(project: Project) -> list[Upkeep]:
    """Those that exist."""
    out, names = project.out, project.out.store.names()
    ours = [_Shards(WEBDATASET), _Episodes(LEROBOT)]
    return [
        *(export for export in ours if export.name in names and has_receipt(out, export.name)),
        *(_Published(name) for name in names if is_free_name(name) and published_index(out, name)),
    ]


def adopt_older_exports(project: Project) -> None:
    """Before a run changes the tables that tell what an earlier release's exports hold."""
    if exports := spanning_exports(project):
        project = snapshot_of(project)[0]
        for export in exports:
            export.adopt(project)
