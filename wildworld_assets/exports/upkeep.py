"""Keeping the exports that span sessions free of what has left the dataset, or the training split."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.exports.contents import Audit, Contents
from wildworld_assets.exports.export_folder import INDEX_FILE, ExportFolder, has_receipt
from wildworld_assets.exports.migrations import (
    older_lerobot_contents,
    older_plugin_contents,
    older_webdataset_contents,
)
from wildworld_assets.exports.standalone import (
    CONTENTS_FILE,
    LEROBOT,
    WEBDATASET,
    is_free_name,
    published_index,
    put_contents,
    stored_contents,
    unpublish,
)
from wildworld_assets.exports.webdataset import fix_webdataset
from wildworld_assets.hashing import digest
from wildworld_assets.wording import counted, listed, some_of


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
    def _fix(self, audit: Audit, why: str) -> None: ...

    def _remove(self, project: Project, why: str) -> None:
        folder = ExportFolder(project.out, self.name)
        folder.withdraw(INDEX_FILE, *sorted(folder.files.keys() - {CONTENTS_FILE}), CONTENTS_FILE, why=why)
        folder.finish(why=why)

    def adopt(self, project: Project) -> None:
        """Stores the contents of an earlier release's export, which has none."""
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
        """Takes out of the export whatever the dataset no longer bears out."""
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
            self._fix(audit, f"the export held {held}. {remedy}")
        elif audit.changed:
            self._store(project, audit.afterwards(audit.contents.spans))


class _Shards(Upkeep):
    def _adopt(self, project: Project) -> None:
        if contents := older_webdataset_contents(project):
            self._store(project, contents)

    def _fix(self, audit: Audit, why: str) -> None:
        project = audit.project
        if dropped := fix_webdataset(audit, why):
            project.observer.warn(
                f"took {counted(dropped, 'clip')} out of {project.out.store.uri(self.name)}: {why}."
            )


class _Episodes(Upkeep):
    def _adopt(self, project: Project) -> None:
        contents, totals = older_lerobot_contents(project)
        self._store(project, contents, fps=totals.get("fps"), size=totals.get("size"), totals=totals)

    def _fix(self, audit: Audit, why: str) -> None:
        # Imported late, since it brings pandas.
        from wildworld_assets.exports.lerobot import fix_lerobot

        project, before = audit.project, (self._read(audit.project) or {}).get("totals", {})
        if not any(origin.split for origin in audit.contents.origins.values()):
            why = f"an earlier release made the export. `wildworld export {self.name}` makes it anew"
        totals, uri = fix_lerobot(audit, why), project.out.store.uri(self.name)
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
        if contents := older_plugin_contents(project, self.name):
            self._store(project, contents)

    def _remove(self, project: Project, why: str) -> None:
        if index := published_index(project.out, self.name):
            unpublish(project.out, self.name, index, why)

    def _fix(self, audit: Audit, why: str) -> None:
        self._remove(audit.project, why)


def spanning_exports(project: Project) -> list[Upkeep]:
    """The upkeep of each WebDataset, LeRobot or plug-in export that exists."""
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
