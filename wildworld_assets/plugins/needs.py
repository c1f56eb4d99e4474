"""The plug-ins that an output's tables were made with. Naming one here never loads it."""

import threading
from collections.abc import Collection, Iterable

from wildworld_assets.errors import UsageError
from wildworld_assets.output.folder import Output
from wildworld_assets.plugins.loading import loaded
from wildworld_assets.plugins.plugin import KEY_PREFIX
from wildworld_assets.slips import did_you_mean

_KEY = "plugins.json"
_LOCK = threading.Lock()


def needed(out: Output) -> dict[str, dict[str, str]]:
    """The `kind`, `name` and `file` of each, by its key in fingerprints."""
    return dict((out.read_document(_KEY) or {}).get("plugins", {}))


def note_needs(out: Output, fingerprint_keys: Iterable[str]) -> None:
    if keys := {key for key in fingerprint_keys if key.startswith(KEY_PREFIX)}:
        used = {
            p.key: {"kind": p.kind, "name": p.name, "file": p.file} for p in loaded().plugins if p.key in keys
        }
        with _LOCK:
            if not used.keys() <= (known := needed(out)).keys():
                out.write_document(_KEY, {"plugins": known | used})


def missing(out: Output) -> dict[str, dict[str, str]]:
    keys = {plugin.key for plugin in loaded().plugins}
    return {key: need for key, need in needed(out).items() if key not in keys}


def check_needs(out: Output, dropped: Collection[str] = ()) -> None:
    absent = missing(out).values()
    names = {need["name"] for need in absent}
    if unknown := sorted(set(dropped) - names):
        raise UsageError(
            f"--drop-plugin names {unknown[0]}, which is loaded or not needed{did_you_mean(unknown[0], names)}."
        )
    for need in absent:
        if need["name"] not in dropped:
            raise UsageError(
                f"{out.store.uri()} was made with the {need['kind']} {need['name']}, from {need['file']}, and that "
                "plug-in is not loaded. Load it with --plugin or WILDWORLD_PLUGINS. To make the dataset without it, "
                f"use `wildworld run --drop-plugin {need['name']}`."
            )


def drop_missing(out: Output) -> None:
    if gone := missing(out):
        out.write_document(
            _KEY, {"plugins": {key: need for key, need in needed(out).items() if key not in gone}}
        )
