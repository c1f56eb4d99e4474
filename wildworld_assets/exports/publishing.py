"""Running an exporter, and putting what it wrote in the output."""

import shutil
from contextlib import suppress
from typing import Any

from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.exports.export_folder import ForeignFileError
from wildworld_assets.exports.index_files import INDEX_FILE
from wildworld_assets.exports.standalone import LEROBOT, LEROBOT_TEST, WEBDATASET, Job
from wildworld_assets.output.folder import MODEL_FOLDERS, OWN_FOLDERS, Output
from wildworld_assets.plugins import Exporter
from wildworld_assets.plugins.plugin import KEY_PREFIX
from wildworld_assets.storage import remove
from wildworld_assets.storage.scratch import scratch_folder, scratch_home

_TAKEN_NAMES = {*OWN_FOLDERS, *MODEL_FOLDERS, "release", "clips", WEBDATASET, LEROBOT, LEROBOT_TEST}


def is_free_name(name: str) -> bool:
    return name.isidentifier() and name not in _TAKEN_NAMES and not name.startswith("bench_")


def published_index(out: Output, name: str) -> dict[str, Any] | None:
    """None unless a plug-in's exporter wrote that folder, under that name. The plug-in need not be loaded."""
    with suppress(WildWorldError):
        index = out.read_document(f"{name}/{INDEX_FILE}") or {}
        key = f"{KEY_PREFIX}{Exporter.kind}.{name}"
        if index.get("unfinished") == key or key in index.get("fingerprint", {}):
            return index
    return None


def unpublish(out: Output, name: str, index: dict[str, Any], why: str) -> None:
    """The index goes last, since it is the proof that the files are ours, but it stops looking whole first."""
    key = f"{name}/{INDEX_FILE}"
    claim: dict[str, Any] = {field: index[field] for field in ("files", "contents") if field in index}
    out.write_document(key, {"unfinished": f"{KEY_PREFIX}{Exporter.kind}.{name}", **claim})
    remove(
        out.store, {f"{name}/{file}": size for file, size in index["files"].items()} | {key: None}, why=why
    )


def publish(job: Job, exporter: Exporter) -> dict[str, Any]:
    """Gives the index. The last export stays as it is until the exporter has finished."""
    out, store, name = job.out, job.out.store, exporter.name
    if not is_free_name(name):
        raise UsageError(f"{exporter} in {exporter.file} has the name of a folder of ours. Rename it.")
    store.check_writable(index_key := f"{name}/{INDEX_FILE}")
    dataset = job.samples()
    contents = job.contents(set(dataset.samples["sample_id"]))
    with scratch_folder(scratch_home()) as folder:
        exporter.call(dataset=lambda: dataset, folder=lambda: folder, options=dict)
        files = {
            str(p.relative_to(folder)): p.stat().st_size for p in sorted(folder.rglob("*")) if p.is_file()
        }
        if not files or INDEX_FILE in files:
            raise exporter.fault(
                f"must write at least one file into its folder, and none called {INDEX_FILE}."
            )
        before = (out.read_document(index_key) or {}).get("files") or {}
        for file in store.files(name).keys() & {*files, INDEX_FILE} - (
            {*before, INDEX_FILE} if before else set()
        ):
            raise ForeignFileError(store.uri(f"{name}/{file}"))
        # Claims the files, so that an interrupted export can be written again. Without contents, a run removes them.
        claim = {"unfinished": exporter.key, "files": before | dict.fromkeys(files)}
        out.write_document(index_key, claim)
        # All of the last export goes before any of this one comes.
        remove(store, [f"{name}/{file}" for file in before if file in files])
        outdated = {f"{name}/{file}": size for file, size in before.items() if file not in files}
        remove(store, outdated, why="the exporter no longer writes them")
        out.write_document(index_key, claim | {"contents": contents.model_dump()})
        for file in files:
            with store.writing(f"{name}/{file}") as path:
                shutil.move(folder / file, path)
    contents.finished = True
    index = {"fingerprint": {exporter.key: str(exporter.version)}, "samples": len(dataset), "files": files}
    out.write_document(index_key, index | {"contents": contents.model_dump()})
    return index
