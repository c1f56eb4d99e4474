"""Running an exporter, and putting what it wrote in the output."""

import shutil
from typing import Any

from wildworld_assets.dataset.loader import Dataset
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.export_folder import ForeignFileError
from wildworld_assets.output.folder import MODEL_FOLDERS, OWN_FOLDERS, Output
from wildworld_assets.plugins import Exporter
from wildworld_assets.storage import remove
from wildworld_assets.storage.scratch import scratch_folder, scratch_home

_INDEX_FILE = "index.json"


def publish(out: Output, exporter: Exporter, dataset: Dataset) -> dict[str, Any]:
    """Gives the index. The last export stays as it is until the exporter has finished."""
    store, name = out.store, exporter.name
    if name in {*OWN_FOLDERS, *MODEL_FOLDERS} or name.startswith("bench_"):
        raise UsageError(f"{exporter} in {exporter.file} has the name of a folder of ours. Rename it.")
    store.check_writable(index_key := f"{name}/{_INDEX_FILE}")
    with scratch_folder(scratch_home()) as folder:
        exporter.call(dataset=lambda: dataset, folder=lambda: folder, options=dict)
        files = {
            str(p.relative_to(folder)): p.stat().st_size for p in sorted(folder.rglob("*")) if p.is_file()
        }
        if not files or _INDEX_FILE in files:
            raise exporter.fault(
                f"must write at least one file into its folder, and none called {_INDEX_FILE}."
            )
        before = (out.read_document(index_key) or {}).get("files")
        for file in store.files(name).keys() & {*files, _INDEX_FILE} - (
            {*before, _INDEX_FILE} if before else set()
        ):
            raise ForeignFileError(store.uri(f"{name}/{file}"))
        # Claims the files, so that an interrupted export can be written again.
        out.write_document(index_key, {"files": (before or {}) | dict.fromkeys(files)})
        for file in files:
            with store.writing(f"{name}/{file}") as path:
                shutil.move(folder / file, path)
    outdated = {f"{name}/{file}": size for file, size in (before or {}).items() if file not in files}
    remove(store, outdated, why="the exporter no longer writes them")
    index = {"fingerprint": {exporter.key: str(exporter.version)}, "samples": len(dataset), "files": files}
    out.write_document(index_key, index)
    return index
