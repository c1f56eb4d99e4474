"""Loading users' code: from WILDWORLD_PLUGINS, which `--plugin` adds to, and the entry-point group `wildworld`."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from wildworld_assets.errors import UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.plugins.kinds import Kind
from wildworld_assets.plugins.plugin import Plugin, line_in

VARIABLE = "WILDWORLD_PLUGINS"

_LOCK = threading.RLock()
_loading: set[tuple[tuple[str, int], ...]] = set()


@dataclass(frozen=True)
class Loaded:
    modules: Sequence[ModuleType] = ()
    plugins: Sequence[Plugin] = ()


def _is_file(entry: str) -> bool:
    return entry.endswith(".py") or os.sep in entry


def _entries() -> list[str]:
    parts = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    entries = (
        entry.strip() for part in parts for entry in ([part] if Path(part).is_file() else part.split(","))
    )
    return [
        str(Path(entry).expanduser().resolve()) if _is_file(entry) else entry for entry in entries if entry
    ]


def ask_for(entries: Sequence[str] = ()) -> None:
    """Through the environment, so that every process which this one starts loads the same."""
    os.environ[VARIABLE] = os.pathsep.join([*_entries(), *entries])
    os.environ[VARIABLE] = os.pathsep.join(dict.fromkeys(_entries()))


@cache
def _installed() -> list[str]:
    return sorted(point.module for point in entry_points(group="wildworld"))


def _load(entry: str) -> ModuleType:
    file = entry
    try:
        if not _is_file(entry):
            file = (spec.origin if (spec := find_spec(entry)) else None) or entry
            return import_module(entry)
        module = ModuleType(f"wildworld_plugin_{digest(entry)}")
        sys.modules[module.__name__] = module
        module.__file__ = entry
        # Not through the import system, whose cache misses an edit within the same second.
        exec(compile(Path(entry).read_bytes(), entry, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        where = f", line {line}" if (line := line_in(file, error)) else ""
        raise UsageError(
            f"the plug-in {entry}{where} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    return module


@lru_cache(maxsize=1)
def _load_all(versions: tuple[tuple[str, int], ...]) -> Loaded:
    modules = [_load(entry) for entry, _ in versions]
    found = (value for module in modules for value in vars(module).values() if isinstance(value, Plugin))
    plugins = list({(p.file, p.line, p.key): p for p in found if not p.is_built_in}.values())
    for name, count in Counter(map(str, plugins)).items():
        if count > 1:
            raise UsageError(f"{name} is declared twice among the plug-ins. Rename one.")
    return Loaded(modules, plugins)


def loaded() -> Loaded:
    """A file is loaded again once it has changed, so a sensor follows an edit."""
    entries = dict.fromkeys([*_installed(), *_entries()])
    versions = tuple(
        (e, Path(e).stat().st_mtime_ns if _is_file(e) and Path(e).exists() else 0) for e in entries
    )
    with _LOCK:
        # A plug-in may import our definitions, which ask for the plug-ins.
        if versions in _loading:
            return Loaded()
        _loading.add(versions)
        try:
            return _load_all(versions)
        finally:
            _loading.remove(versions)


def plugins_of(kind: type[Kind]) -> list[Kind]:
    return [plugin for plugin in loaded().plugins if isinstance(plugin, kind)]
