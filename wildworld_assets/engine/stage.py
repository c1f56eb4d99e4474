"""How a stage is declared, and when it is out of date."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import polars as pl

from wildworld_assets.engine.session import Session
from wildworld_assets.hashing import digest
from wildworld_assets.output.ingredients import changed_keys, in_words
from wildworld_assets.output.receipts import Fingerprint
from wildworld_assets.output.schema import Table
from wildworld_assets.output.writer import TableWriter
from wildworld_assets.quality.suites import Check, Figures


@dataclass(frozen=True)
class Writes:
    """Stores a stage's tables under the fingerprint that it was started with."""

    session: Session
    fingerprint: Fingerprint

    def pieces(self, table: Table) -> AbstractContextManager[TableWriter]:
        return self.session.writer(table, self.fingerprint)

    def table(
        self,
        table: Table,
        rows: pl.DataFrame,
        facts: dict[str, Any] | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        with self.pieces(table) as writer:
            writer.append(rows)
            writer.facts, writer.warnings = facts or {}, list(warnings)


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    tables: tuple[Table, ...]
    needs: tuple[Table, ...] = ()
    ingredients: Callable[[Any], dict[str, object]]
    """The files and settings that the result depends on, under keys that never change.

    This and the other functions of a step are given the graph's own kind of session.
    """
    code_version: int = 1
    """Raise it when the same input should give another result."""
    vital: bool = True
    """Whether a failure here takes the session out of the dataset."""
    on_request: bool = False
    """Made only when asked for, not by `wildworld run`."""

    @property
    def name(self) -> str:
        return self.tables[0].name

    def own_fingerprint(self, session: Session) -> Fingerprint:
        return fingerprint_of(self.code_version, self.ingredients(session))

    def fingerprint(self, session: Session) -> Fingerprint:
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


def fingerprint_of(code_version: int, ingredients: dict[str, object]) -> Fingerprint:
    return {"code": str(code_version), **{name: digest(value) for name, value in ingredients.items()}}


def what_changed(before: Fingerprint, now: Fingerprint) -> str | None:
    return f"{in_words(keys)} changed" if (keys := changed_keys(before, now)) else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage(Step):
    """Makes assets, a session at a time."""

    compute: Callable[[Any, Writes], None]
    group: str
    """The group that its assets show in."""
    after: tuple[Table, ...] = ()
    """Upstream in the graph, though the result does not depend on them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckStage(Step):
    """Judges a batch of sessions with one suite."""

    checks: tuple[Check, ...]
    measure: Callable[[Any], Figures]
    blocking: bool
