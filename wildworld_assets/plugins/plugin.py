"""What all kinds of plug-in share: a name, a version, and taking the blame for their own faults."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from wildworld_assets.errors import PluginError, UsageError

KEY_PREFIX = "plugin."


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
    def ingredients(self) -> dict[str, object]:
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
