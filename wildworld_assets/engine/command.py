"""What all the runs of one command share: who watches them, what came of them, and what they may spend."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from wildworld_assets.errors import WildWorldError
from wildworld_assets.llm import Clients
from wildworld_assets.storage.base import Guard


@dataclass
class Outcome:
    """What a run did for one session."""

    status: str = "ok"
    """`ok`, `failed` or `waiting`."""
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)
    rules_not_applied: list[str] = field(default_factory=list)
    """Those that had nothing to judge."""

    def as_json(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if value or key != "rules_not_applied"}


class Observer:
    """Hears, from any thread, how the work goes. A subclass shows that in a terminal or a run's log."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        """Those that are about no one session."""
        self.listeners: list[Callable[[str], object]] = []
        """Each hears every note."""

    def note(self, message: str) -> None:
        for listener in self.listeners:
            listener(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.note(f"warning: {message}")

    def sessions_expected(self, count: int) -> None:
        """The work covers this many sessions."""

    def session_measured(self, session: str) -> None:
        """The slow part of this session's work is over."""

    def frames_expected(self, session: str, frames: int | None) -> None:
        """A task on this many frames begins. `session` names it."""

    def frames_done(self, session: str, frames: int) -> None:
        """That task has done this many more."""

    def steps_done(self, done: int, total: int, detail: str) -> None:
        """How far a loop has got whose steps are not frames."""


@dataclass
class CommandResults:
    """What a command's runs came to."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    stopped_by: WildWorldError | None = None
    """The error that ended a run as a whole. Dagster would give it back only as text."""


@dataclass
class Command:
    """One `wildworld` command, or one run that Dagster launched."""

    observer: Observer = field(default_factory=Observer)
    results: CommandResults = field(default_factory=CommandResults)
    clients: Clients = field(default_factory=Clients)
    """Of the model servers, with the command's limits and budget."""
    asks_models: bool = True
    """False in a command that must cost nothing: it goes as if no server were set."""
    guard: Guard = field(default_factory=Guard)
    """The output's, with what this command has removed."""
    export_selection: dict[str, set[int]] = field(default_factory=dict)
    """In an export with `--where`: by table key, the first ticks of the samples or clips that it writes."""

    def session_done(self, session: str, outcome: Outcome) -> None:
        self.results.outcomes[session] = outcome
        self.observer.session_measured(session)
