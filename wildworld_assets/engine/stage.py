"""How a stage is declared, when it is out of date, and the order of the stages."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import polars as pl

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.engine.fingerprints import changed_keys, in_words
from wildworld_assets.engine.receipts import Fingerprint, Receipt, TableWriter
from wildworld_assets.hashing import digest
from wildworld_assets.tables.schema import Table

Metrics = dict[str, Any]
"""One session's row for a suite to judge. None where there is nothing to judge. Text is only for messages."""
Verdict = dict[str, Any]
"""A `check`, whether it `passed`, and a `message`."""


class SessionTables(Protocol):
    """What a step needs of a session to tell whether it is out of date, and to store its tables."""

    def receipt(self, table: Table) -> Receipt | None: ...

    def required_receipt(self, table: Table) -> Receipt: ...

    def writer(self, table: Table, fingerprint: Fingerprint) -> AbstractContextManager[TableWriter]: ...


class NamedCheck(Protocol):
    """One check of a suite, as Dagster lists it."""

    @property
    def name(self) -> str: ...

    @property
    def asset(self) -> str: ...

    def describe(self) -> str: ...


class Judge(Protocol):
    """Gives many sessions their verdicts at once."""

    @property
    def checks(self) -> Sequence[NamedCheck]: ...

    def validate(self, metrics: dict[str, Metrics], thresholds: Thresholds) -> dict[str, list[Verdict]]: ...


@dataclass(frozen=True)
class Writes:
    """Stores a stage's tables under the fingerprint that it was started with."""

    session: SessionTables
    fingerprint: Fingerprint

    def pieces(self, table: Table) -> AbstractContextManager[TableWriter]:
        return self.session.writer(table, self.fingerprint)

    def table(
        self,
        table: Table,
        rows: pl.DataFrame,
        metadata: dict[str, Any] | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        with self.pieces(table) as writer:
            writer.append(rows)
            writer.metadata, writer.warnings = metadata or {}, list(warnings)


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    tables: tuple[Table, ...]
    needs: tuple[Table, ...] = ()
    inputs: Callable[[Any], dict[str, object]]
    """The files and settings that the result depends on, under keys that never change.

    This and the other functions of a step are given the graph's own kind of session.
    """
    sections: tuple[str, ...] = ()
    """The sections of the thresholds that `inputs` reads, each of which the graph shows as a parent."""
    code_version: int = 1
    """Raise it when the same input should give another result."""
    vital: bool = True
    """Whether a failure here takes the session out of the dataset."""
    on_request: bool = False
    """Made only when asked for, not by `wildworld run`."""

    @property
    def name(self) -> str:
        return self.tables[0].name

    def own_fingerprint(self, session: SessionTables) -> Fingerprint:
        return fingerprint_of(self.code_version, self.inputs(session))

    def fingerprint(self, session: SessionTables) -> Fingerprint:
        inputs = {table.name: session.required_receipt(table).data_version for table in self.needs}
        return self.own_fingerprint(session) | inputs

    def why_stale(self, session: Any, fingerprint: Fingerprint) -> str | None:
        for table in self.tables:
            if (receipt := session.receipt(table)) is None:
                return "it has not been made"
            if reason := what_changed(receipt.fingerprint, fingerprint):
                return reason
            if not receipt.complete:
                return "it is incomplete"
        return None


def fingerprint_of(code_version: int, inputs: dict[str, object]) -> Fingerprint:
    """The cache key of a result: its code version, and a hash of each input under its name."""
    return {"code": str(code_version), **{name: digest(value) for name, value in inputs.items()}}


def what_changed(before: Fingerprint, now: Fingerprint) -> str | None:
    """Why a result made from `before` is out of date, in words; None if it is not."""
    return f"{in_words(keys)} changed" if (keys := changed_keys(before, now)) else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage(Step):
    """Makes assets, a session at a time."""

    compute: Callable[[Any, Writes], None]
    group: str
    """The group that its assets show in."""
    after: tuple[Table, ...] = ()
    """Upstream in the graph, though the result does not depend on them."""
    reads_other_sessions: bool = False
    """If so, it waits until the whole batch has got this far."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckStage(Step):
    """Judges a batch of sessions with one suite."""

    suite: Judge
    measure: Callable[[Any], Metrics]
    blocking: bool


class Graph:
    """The order of the steps, and what each depends on."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = tuple(steps)
        self.routine = tuple(step for step in steps if not step.on_request)
        """What `wildworld run` and the sensor keep up to date."""
        self.step_of = {table.name: step for step in steps for table in step.tables}
        self.lineage = cache(self._lineage)

    def _lineage(self, step: Step) -> frozenset[Step]:
        """The step and all that must come before it, blocking checks included."""
        upstream = (*step.needs, *step.after) if isinstance(step, Stage) else step.needs
        earlier = self.steps[: self.steps.index(step)]
        gates = [gate for gate in earlier if isinstance(gate, CheckStage) and gate.blocking]
        return frozenset([step]).union(
            *map(self.lineage, [*(self.step_of[t.name] for t in upstream), *gates])
        )

    def steps_for(self, tables: Collection[str]) -> tuple[Step, ...]:
        """The steps that bring these tables up to date."""
        wanted = frozenset[Step]().union(*(self.lineage(self.step_of[name]) for name in tables))
        return tuple(step for step in self.steps if step in wanted)
