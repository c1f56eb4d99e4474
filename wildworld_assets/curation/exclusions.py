"""OUT/exclusions.yaml: the sessions and ticks that a person has left out. An entry that means none stops the run."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import polars as pl
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wildworld_assets.config.limits import read_setting_file
from wildworld_assets.config.thresholds import parse_yaml
from wildworld_assets.curation.splits import identities_by_pictures, identity_of
from wildworld_assets.engine.output import Output, OutputSnapshot
from wildworld_assets.engine.project import Project, once_per_project
from wildworld_assets.engine.receipts import Receipt
from wildworld_assets.errors import UsageError
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import Store
from wildworld_assets.tables.curation import FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.wording import did_you_mean, invalid_keys, sentence

EXCLUSIONS_KEY = "exclusions.yaml"
LAST_TICK = 2**62 - 1
_Tick = Annotated[int, Field(ge=0, lt=2**62)]
EXCLUDED_SAMPLES = "excluded_samples"
"""The fact of `filtered_samples` that keeps each one's last tick, so that other thresholds exclude the same."""


class Exclusion(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    session: str
    first_tick: _Tick = 0
    last_tick: _Tick = LAST_TICK
    note: Annotated[str, Field(min_length=1)]
    sample_id: str | None = Field(default=None, exclude_if=lambda sample_id: sample_id is None)

    @model_validator(mode="before")
    @classmethod
    def _by_sample(cls, given: Any) -> Any:
        """A sample's id may stand under any of three keys. It is told from a session's name later."""
        for key in ("sample_id", "sample"):
            if isinstance(given, dict) and key in given:
                return {name: value for name, value in given.items() if name != key} | {"session": given[key]}
        return given

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.last_tick < self.first_tick:
            raise ValueError("last_tick is before first_tick")
        return self


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["1"] = "1"
    exclude: list[Exclusion] = []


def exclusions_key(out: Store) -> str | None:
    """Whichever way it is spelt, and with the `.txt` that Notepad adds."""
    found = [name for name in out.names() if re.fullmatch(r"exclusions\.ya?ml(\.txt)?", name, re.IGNORECASE)]
    if len(found) > 1:
        raise UsageError(f"{out.uri()} has both {found[0]} and {found[1]}. Merge them into {EXCLUSIONS_KEY}.")
    if found:
        return found[0]
    for name in out.names():
        if re.fullmatch(r"excl?[ud][a-z]{0,9}\.[a-z]{3,4}", name, re.IGNORECASE):
            raise UsageError(
                f"{out.uri(name)} seems meant to leave things out, but only {EXCLUSIONS_KEY} is read. "
                "Give it that name, or move it."
            )
    return None


def parse_exclusions(content: bytes, source: str) -> list[Exclusion]:
    """As they were typed. `source` names the file in an error."""
    try:
        document = parse_yaml(content, source) or {}
        if isinstance(document, list):
            document = {"exclude": document}
        return _File.model_validate({**document, "exclude": document.get("exclude") or []}).exclude
    except ValidationError as error:
        raise UsageError(f"{source}: {sentence(invalid_keys(error))}") from error
    except (AttributeError, TypeError) as error:
        raise UsageError(f"{source} must hold `exclude:` and a list of entries under it.") from error


def exclusions_content(out: Store, key: str) -> bytes:
    """Empty if there is no such file."""
    with suppress(FileNotFoundError), out.open(key) as file:
        return read_setting_file(file, out.uri(key))
    return b""


def read_exclusions(out: Store) -> list[Exclusion]:
    """As they were typed."""
    key = exclusions_key(out)
    return parse_exclusions(exclusions_content(out, key), out.uri(key)) if key else []


class SessionNames:
    def __init__(self, sessions: Collection[str]) -> None:
        self.sessions = sessions
        self._by_lower_case = defaultdict(list)
        for session in sessions:
            self._by_lower_case[session.casefold()].append(session)

    def find(self, typed: str) -> str | None:
        """Letter case does not matter, unless two sessions differ in nothing else."""
        if typed in self.sessions:
            return typed
        alike = self._by_lower_case.get(typed.strip().casefold(), [])
        return alike[0] if len(alike) == 1 else None


def _last_ticks(out: Output, session: str) -> dict[int, int]:
    """Of the samples that the session last had, by their first ticks."""
    for open_table in (out.parquet, out.retired_parquet):
        with suppress(FileNotFoundError, pa.ArrowException), open_table(FILTERED_SAMPLES, session) as parquet:
            metadata = Receipt.in_footer(parquet, session).metadata
            samples = pl.DataFrame(parquet.read(["first_tick", "last_tick"]))
            return dict([*samples.iter_rows(), *metadata.get(EXCLUDED_SAMPLES, [])])
    return {}


def _of_sample(out: Output, entry: Exclusion, session: str, first_tick: int) -> Exclusion:
    if (entry.first_tick, entry.last_tick) != (0, LAST_TICK):
        raise UsageError(
            f"{EXCLUSIONS_KEY} gives ticks with the sample {entry.session}. Give the sample alone, "
            f"or the ticks with its session, {session}."
        )
    last_ticks = _last_ticks(out, session)
    if first_tick not in last_ticks and out.receipt(FILTERED_SAMPLES, session):
        raise UsageError(
            f"{EXCLUSIONS_KEY} names {entry.session}, but no sample of {session} starts at tick {first_tick:,}. "
            "Correct it, or give the session with first_tick and last_tick."
        )
    # Before a session's first run, the filters find where the sample ends.
    ticks = {"first_tick": first_tick, "last_tick": last_ticks.get(first_tick, LAST_TICK)}
    return entry.model_copy(update={"session": session, "sample_id": entry.session, **ticks})


def resolve_exclusion(out: Output, entry: Exclusion, names: SessionNames) -> Exclusion:
    """With its session's true name, and a sample's ticks. Raises UsageError if it names nothing."""
    if session := names.find(entry.session):
        return entry.model_copy(update={"session": session})
    sample = re.fullmatch(r"(.+)-(\d{7,18})", entry.session.strip())
    if sample and (session := names.find(sample[1])):
        return _of_sample(out, entry, session, int(sample[2]))
    hint = did_you_mean(sample[1] if sample else entry.session, names.sessions)
    raise UsageError(
        f"{EXCLUSIONS_KEY} names {entry.session}, which is neither a session nor a sample{hint}. "
        "Correct or remove that entry."
    )


def heirs_of(out: Output, departed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each of these sessions, with each other name that its capture has."""
    if departed:
        by_pictures = identities_by_pictures(OutputSnapshot(out.store))
        for session in departed:
            for other in by_pictures.get(identity_of(out, session).pictures, []):
                if other.name != session and identity_of(out, other.name).pictures == other.pictures:
                    yield session, other.name


@once_per_project
def exclusions_of(project: Project) -> dict[str, list[Exclusion]]:
    """By session. An entry may name a session that has left, and then holds for its capture under a new name."""
    out, captures = project.out, project.captures
    if not (entries := read_exclusions(out.store)):
        return {}
    present = list_captures(captures, allow_empty=True).keys()
    names = SessionNames({*present, *out.sessions(QR_TIMESTAMPS)})
    by_session = defaultdict(list)
    for entry in entries:
        resolved = resolve_exclusion(out, entry, names)
        by_session[resolved.session].append(resolved)
    departed = {session: list(own) for session, own in by_session.items() if session not in present}
    for session, heir in heirs_of(out, departed):
        by_session[heir] += departed[session]
    return dict(by_session)
