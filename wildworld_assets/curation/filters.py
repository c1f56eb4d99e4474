"""Judging samples by the rules, and trimming around the defects that those find."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import FilterThresholds, Thresholds
from wildworld_assets.curation.rules import (
    FIRST_RULES,
    LAST_RULES,
    OPTIONAL_RULES,
    Defects,
    Evidence,
    Footage,
)
from wildworld_assets.curation.runs import Span, in_runs_over, split_at
from wildworld_assets.errors import UsageError
from wildworld_assets.plugins import Rule, plugins_of
from wildworld_assets.wording import did_you_mean

_EXACT = ("excluded", "picture_lag")
"""These cost only their own ticks, also when other defects discard whole samples."""
REASONS = (*_EXACT, *(rule.name for rule in (*FIRST_RULES, *LAST_RULES)))

_RESERVED = {*REASONS, "kept", "not_aligned", "unmatched", "damaged_video", "unreadable_code", "no_depth"}


def sample_id(session: str, first_tick: int) -> str:
    """The id of the sample that starts at this tick."""
    return f"{session}-{first_tick:07d}"


def _exclusion_of_each_frame(footage: Footage) -> NDArray[np.int64]:
    """Its place in the list, or -1."""
    places = np.full(footage.frames.height, -1)
    for place, exclusion in enumerate(footage.exclusions):
        places[footage.frames["tick"].is_between(exclusion.first_tick, exclusion.last_tick).to_numpy()] = (
            place
        )
    return places


def added_rules(thresholds: Thresholds) -> dict[Rule, dict[str, Any]]:
    """The rules beyond the paper's, each with its settings."""
    optional = [rule for rule in OPTIONAL_RULES if rule.name in thresholds.rules]
    rules = {rule.name: rule for rule in sorted([*optional, *plugins_of(Rule)], key=lambda rule: rule.name)}
    if taken := sorted(rules.keys() & _RESERVED):
        raise UsageError(f"the rule {taken[0]} in {rules[taken[0]].file} has a name of ours. Rename it.")
    if unknown := sorted(thresholds.rules.keys() - rules.keys()):
        hint = did_you_mean(unknown[0], [*rules, *(rule.name for rule in OPTIONAL_RULES)])
        raise UsageError(
            f"the thresholds have settings for the rule {unknown[0]}{hint}, which is not loaded. "
            "Load its plug-in with --plugin, or remove them."
        )
    return {rule: rule.settings(thresholds.rules.get(name, {})) for name, rule in rules.items()}


def reasons_with(added: Iterable[Rule]) -> tuple[str, ...]:
    """Every reason of rejection, in the order in which a loss is put down to them."""
    return (*_EXACT, *(rule.name for rule in (*FIRST_RULES, *added, *LAST_RULES)))


def _defects(rule: Rule, settings: dict[str, Any], footage: Footage, limits: FilterThresholds) -> Defects:
    def ticks() -> pl.DataFrame:
        rows = footage.ticks(rule.columns) if footage.ticks else footage.frames
        if unknown := sorted({*(rule.columns or ())} - {*rows.columns}):
            raise rule.fault(f"asks for the column {unknown[0]}, which no table has.")
        return rows

    found, frames = (
        rule.call(settings, ticks=ticks, footage=lambda: footage, limits=lambda: limits),
        footage.frames.height,
    )
    if isinstance(found, pl.Series | np.ndarray) and found.dtype in (
        pl.Boolean if isinstance(found, pl.Series) else bool,
    ):
        # What is unknown is no defect.
        found = Defects(frames=found.fill_null(False).to_numpy() if isinstance(found, pl.Series) else found)
    if not isinstance(found, Defects):
        kind = f"{type(found).__name__} of {found.dtype}" if hasattr(found, "dtype") else type(found).__name__
        raise rule.fault(f"gave {kind}, but must give a Series of booleans, one for each tick.")
    for flags, wanted in ((found.frames, frames), (found.steps, frames - 1)):
        if flags is not None and np.shape(flags) != (wanted,):
            raise rule.fault(f"gave flags of shape {np.shape(flags)}, but must give {wanted:,}.")
    return found


def filter_samples(
    footage: Footage, thresholds: FilterThresholds, added: Mapping[Rule, dict[str, Any]] | None = None
) -> list[dict[str, Any]]:
    """The rows of `filtered_samples`, each with its `defects`. Every aligned frame is in exactly one."""
    excluded_by, added = _exclusion_of_each_frame(footage), added or {}
    lag_varies = np.zeros(len(excluded_by), bool) if footage.lag_varies is None else footage.lag_varies
    found = {
        "excluded": Defects(
            frames=excluded_by >= 0, explain=lambda _: Evidence(None, None, "in exclusions.yaml")
        ),
        "picture_lag": Defects(
            frames=lag_varies,
            explain=lambda _: Evidence(None, None, "the picture's lag behind the log varies"),
        ),
        **{
            rule.name: _defects(rule, added.get(rule, {}), footage, thresholds)
            for rule in (*FIRST_RULES, *added, *LAST_RULES)
        },
    }
    runs = footage.frames["sample_first_tick"].to_numpy()
    samples = split_at((np.diff(runs) != 0) | (np.diff(excluded_by) != 0) | np.diff(lag_varies))
    if thresholds.on_defect == "trim":
        rules = [defects for name, defects in found.items() if name not in _EXACT]
        samples = [piece for sample in samples for piece in _trim(sample, rules)]
    return [
        _judge(footage, sample, found) | {"note": footage.exclusions[place].note if place >= 0 else None}
        for sample in samples
        for place in [excluded_by[sample[0]]]
    ]


def _judge(footage: Footage, sample: Span, found: Mapping[str, Defects]) -> dict[str, Any]:
    def ticks_of(span: Span) -> dict[str, Any]:
        ticks = footage.frames["tick"]
        return {"first_tick": ticks[span[0]], "last_tick": ticks[span[1] - 1]}

    row = ticks_of(sample)
    row["sample_id"] = sample_id(footage.session, row["first_tick"])
    defects = [
        {"sample_id": row["sample_id"], "reason": name, **ticks_of(span), **rule.evidence(span)._asdict()}
        for name, rule in found.items()
        if (span := rule.worst(sample))
    ]
    return row | {
        "frames": sample[1] - sample[0],
        "kept": not defects,
        "reasons": [defect["reason"] for defect in defects],
        "defects": defects,
        "not_applied": [name for name, rule in found.items() if not rule.applies],
        **{column: value for rule in found.values() for column, value in rule.measure(sample).items()},
    }


def _trim(sample: Span, rules: list[Defects]) -> Iterator[Span]:
    """Pieces that tile the sample. Each one that was cut out still breaks a rule that cut it."""
    start, stop = sample
    cut_out, breaks = np.zeros(stop - start, bool), np.zeros(stop - start - 1, bool)
    for rule in rules:
        if rule.frames is not None:
            cut_out |= in_runs_over(rule.frames[start:stop], rule.most_in_a_row)
        if rule.steps is not None:
            breaks |= rule.steps[start : stop - 1]
    tests = [rule.is_bad_start for rule in rules if rule.is_bad_start]
    for first, end in split_at(np.diff(cut_out) | (breaks & ~cut_out[1:]), start):
        clear = first
        while clear < end and not cut_out[first - start] and any(is_bad(clear) for is_bad in tests):
            clear += 1
        yield from ((a, b) for a, b in ((first, clear), (clear, end)) if a < b)
