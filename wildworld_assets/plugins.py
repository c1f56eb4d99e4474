"""What users may add, and the one place that loads it. docs/extending.md has an example of each kind."""

import inspect
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from wildworld_assets.errors import PluginError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.wording import invalid_keys, sentence

KEY_PREFIX = "plugin."
VARIABLE = "WILDWORLD_PLUGINS"
_LOCK = threading.RLock()
_loading: set[tuple[tuple[str, int], ...]] = set()


def line_in(file: str, error: BaseException) -> int | None:
    """The innermost line of this file on the way to the error."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return lines[-1] if lines else getattr(error, "lineno", None)


@dataclass(frozen=True, kw_only=True, eq=False)
class Plugin:
    kind: ClassVar[str]
    offered: ClassVar[tuple[str, ...]] = ()
    """The arguments that it may take, by name. The first may go by any other name."""

    code: Callable[..., Any]
    name: str
    version: int | str
    """Raise it when the same input should give another result."""
    file: str
    line: int

    def __post_init__(self) -> None:
        if unknown := [name for name in self._arguments[1:] if name not in self.offered]:
            raise UsageError(f"{self} takes {unknown[0]}, but can be given only {', '.join(self.offered)}.")

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """The function as it was written, for its author's tests."""
        return self.code(*arguments, **options)

    @property
    def is_built_in(self) -> bool:
        return self.code.__module__.startswith("wildworld_assets.")

    @property
    def key(self) -> str:
        """In the fingerprints of what it helps to make."""
        return f"{KEY_PREFIX}{self.kind}.{self.name}"

    @property
    def inputs(self) -> dict[str, object]:
        return {} if self.is_built_in else {self.key: self.version}

    @property
    def _arguments(self) -> list[str]:
        parameters = inspect.signature(self.code).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]

    def fault(self, what: str, line: int | None = None) -> PluginError:
        return PluginError(f"{self} ({self.file}, line {line or self.line}) {what}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Our own errors pass, so a plug-in can raise CaptureError to fail a session."""
        try:
            yield
        except (Exception, SystemExit) as error:
            line = line_in(self.file, error)
            is_ours = type(error).__module__.startswith("wildworld_assets.")
            if self.is_built_in or is_ours or (isinstance(error, OSError) and not line):
                raise
            raise self.fault(f"raised {type(error).__name__}: {error}", line) from error

    def call(self, settings: dict[str, Any] | None = None, **makers: Callable[[], Any]) -> Any:
        """Only the arguments that it takes are made."""
        arguments = [makers.get(name, makers[self.offered[0]])() for name in self._arguments]
        with self.blamed():
            return self.code(*arguments, **settings or {})


Kind = TypeVar("Kind", bound=Plugin)
Declare = Callable[[Callable[..., Any]], Kind]


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule(Plugin):
    kind, offered = "rule", ("ticks", "footage", "limits")
    columns: Sequence[str] | None = None

    @cached_property
    def _settings(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            p.name: (
                type(p.default) if p.annotation is p.empty else p.annotation,
                ... if p.default is p.empty else p.default,
            )
            for p in inspect.signature(self.code, eval_str=True).parameters.values()
            if p.kind is p.KEYWORD_ONLY
        }
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        return create_model(self.name, __config__=config, **fields)

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """Its keyword-only arguments, with what the thresholds give under `rules.<name>` over their defaults."""
        try:
            return dict(self._settings.model_validate(given))
        except ValidationError as error:
            raise UsageError(
                f"rules.{self.name}: {sentence(invalid_keys(error, self._settings.model_fields))}"
            ) from error


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceKind(Plugin):
    kind = "source"

    @cached_property
    def reader(self) -> Any:
        """The one instance of its `Source` class."""
        with self.blamed():
            return self.code()


@dataclass(frozen=True, kw_only=True, eq=False)
class Captioner(Plugin):
    kind, offered = "captioner", ("segment", "names", "pictures")


@dataclass(frozen=True, kw_only=True, eq=False)
class Metric(Plugin):
    kind, offered = "metric", ("video", "true_video", "truth")
    lower_is_better: bool = False
    worst: float = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Exporter(Plugin):
    kind, offered = "exporter", ("dataset", "folder", "options")


def _declare(kind: type[Kind], name: str | None, **fields: Any) -> Declare[Kind]:
    def declare(code: Callable[..., Any]) -> Kind:
        place = inspect.getframeinfo(sys._getframe(1), context=0)
        file, line = place.filename, place.lineno
        if not (own_name := name or code.__name__).isidentifier():
            raise UsageError(f"{own_name!r} cannot name a {kind.kind}. Use letters, digits and underscores.")
        return kind(code=code, name=own_name, file=file, line=line, **fields)

    return declare


def rule(
    *, version: int | str, name: str | None = None, columns: Sequence[str] | None = None
) -> Declare[Rule]:
    """A function of a session's matched ticks that gives True for each defective one. `columns` limits what is read."""
    return _declare(Rule, name, version=version, columns=columns)


def source(*, version: int | str, name: str | None = None) -> Declare[SourceKind]:
    """A subclass of `Source`, which reads one kind of recording."""
    return _declare(SourceKind, name, version=version)


def captioner(*, version: int | str, name: str | None = None) -> Declare[Captioner]:
    """A function that gives a segment's caption."""
    return _declare(Captioner, name, version=version)


def metric(
    *, version: int | str, name: str | None = None, lower_is_better: bool = False, worst: float | None = None
) -> Declare[Metric]:
    """A function that scores one clip's video. `worst` is the score of a video that is missing."""
    if lower_is_better and worst is None:
        raise UsageError("a metric that is better when lower needs `worst`, the score of a missing video.")
    return _declare(Metric, name, version=version, lower_is_better=lower_is_better, worst=worst or 0)


def exporter(*, version: int | str, name: str | None = None) -> Declare[Exporter]:
    """A function that writes a dataset into an empty folder."""
    return _declare(Exporter, name, version=version)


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
    """The loaded plug-ins of one kind."""
    return [plugin for plugin in loaded().plugins if isinstance(plugin, kind)]
