"""What OUT remembers between runs: its captures, thresholds, description and plug-ins."""

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from wildworld_assets.config.thresholds import Thresholds, resolve_thresholds
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.plugins import KEY_PREFIX, loaded
from wildworld_assets.sources.shared_description import (
    describe_as,
    given_description,
    own_description,
    shared_description,
)
from wildworld_assets.storage import Store
from wildworld_assets.wording import did_you_mean

_DESCRIPTION_KEY = "described.json"
LAST_RUN_KEY = "last_run.json"
_PLUGINS_KEY = "plugins.json"
_LOCK = threading.Lock()


@dataclass(frozen=True)
class LastRun:
    captures: str
    thresholds: Thresholds
    """Resolved values, so they hold when the file has moved or is broken."""


def read_last_run(out: Output) -> LastRun | None:
    """None if nothing has been run into `out`."""
    if (document := out.read_document(LAST_RUN_KEY)) is None:
        return None
    return LastRun(
        document["captures"], resolve_thresholds(document["thresholds"], source=out.store.uri(LAST_RUN_KEY))
    )


def require_last_run(out: Output) -> LastRun:
    """As `read_last_run`, but raises UsageError if there is none."""
    if (last_run := read_last_run(out)) is None:
        location = out.store.uri()
        raise UsageError(f"{location} holds no dataset. Make one with `wildworld run CAPTURES --out OUT`.")
    return last_run


def record_last_run(out: Output, run: LastRun) -> None:
    """Stores it, unless it is what `out` has already."""
    if read_last_run(out) != run:
        out.write_document(
            LAST_RUN_KEY, {"captures": run.captures, "thresholds": run.thresholds.model_dump(mode="json")}
        )


def needed_plugins(out: Output) -> dict[str, dict[str, str]]:
    """The `kind`, `name` and `file` of each, by its key in fingerprints."""
    return dict((out.read_document(_PLUGINS_KEY) or {}).get("plugins", {}))


def note_needs(out: Output, fingerprint_keys: Iterable[str]) -> None:
    """Remembers the plug-ins among the keys of a table's fingerprint."""
    if keys := {key for key in fingerprint_keys if key.startswith(KEY_PREFIX)}:
        used = {
            p.key: {"kind": p.kind, "name": p.name, "file": p.file} for p in loaded().plugins if p.key in keys
        }
        with _LOCK:
            if not used.keys() <= (known := needed_plugins(out)).keys():
                out.write_document(_PLUGINS_KEY, {"plugins": known | used})


def missing_plugins(out: Output) -> dict[str, dict[str, str]]:
    """Those of `needed_plugins` that are not loaded."""
    keys = {plugin.key for plugin in loaded().plugins}
    return {key: need for key, need in needed_plugins(out).items() if key not in keys}


def check_needs(out: Output, dropped: Collection[str] = ()) -> None:
    """Raises UsageError unless each plug-in that `out` needs is loaded or named in `dropped`."""
    absent = missing_plugins(out).values()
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
    """Forgets the plug-ins that are needed but not loaded."""
    if gone := missing_plugins(out):
        out.write_document(
            _PLUGINS_KEY,
            {"plugins": {key: need for key, need in needed_plugins(out).items() if key not in gone}},
        )


def recall_description(root: Store, out: Output, *, has_moved: bool = False) -> None:
    """What `--describe` gave for this root holds for later commands, until the root has a file of its own."""
    given = out.read_document(_DESCRIPTION_KEY) or {}
    if given and (has_moved or given["captures"] == root.uri()):
        own = shared_description(root)
        describe_as(root, own if own and own != given["instead_of"] else given["description"])


def remember_description(root: Store, out: Output) -> None:
    """Keeps in `out` what `--describe` gave for this root, if anything."""
    if (given := given_description(root)) is not None:
        document = {"captures": root.uri(), "description": given, "instead_of": own_description(root)}
        if out.read_document(_DESCRIPTION_KEY) != document:
            out.write_document(_DESCRIPTION_KEY, document)
