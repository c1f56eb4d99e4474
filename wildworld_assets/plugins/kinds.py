"""The five kinds of plug-in, and the decorators that declare them."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from wildworld_assets.errors import UsageError
from wildworld_assets.plugins.plugin import Plugin
from wildworld_assets.wording import invalid_keys, sentence

if TYPE_CHECKING:
    from wildworld_assets.sources.base import Source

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
    def reader(self) -> "Source":
        with self.blamed():
            reader: Source = self.code()
        return reader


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
