"""Judging samples by the rules, and trimming around the defects that those find."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter

from wildworld_assets.config.thresholds import FilterThresholds, Thresholds
from wildworld_assets.curation import rules as paper
from wildworld_assets.curation.picture_rules import cut, still
from wildworld_assets.curation.rules import Defects, Evidence, Footage, episode_end
from wildworld_assets.curation.runs import Flags, Span, in_runs_over, split_at
from wildworld_assets.errors import UsageError
from wildworld_assets.plugins import Rule, plugins_of
from wildworld_assets.wording import counted, did_you_mean

FIRST_RULES = (paper.gap, paper.luma, paper.camera_occlusion, paper.teleport, still)
# A loss is put down to a sample's first reason. These two are last, as they often follow from a split.
LAST_RULES = (paper.character_overlap, paper.duration)
BOUNDARY_RULES = (episode_end, cut)
"""These split a sample whatever `on_defect` is, and reject no frame."""
SUPERSEDED_RULE = "idle"
"""Thresholds may still have settings for it. `still` does its work."""
EXACT_REASONS = ("excluded", "duplicate", "picture_lag")
"""These cost only their own ticks, also when other defects discard whole samples."""
REASONS = (*EXACT_REASONS, *(rule.name for rule in (*FIRST_RULES, *LAST_RULES)))
BOUNDARIES = tuple(rule.name for rule in BOUNDARY_RULES)
_RESERVED = {
    *REASONS,
    *BOUNDARIES,
    "kept",
    "not_aligned",
    "unmatched",
    "damaged_video",
    "unreadable_code",
    "no_depth",
}
_EVIDENCE = TypeAdapter(Evidence)


def sample_id(session: str, first_tick: int) -> str:
    """The id of the sample that starts at this tick."""
    return f"{session}-{first_tick:07d}"


def _range_of_each(values: pl.Series, ranges: Iterable[tuple[int, int]]) -> NDArray[np.int64]:
    """For each of the rising values, the place of the last inclusive range that holds it, or -1."""
    places, numbers = np.full(len(values), -1), values.to_numpy()
    for place, (first, last) in enumerate(ranges):
        places[numbers.searchsorted(first) : numbers.searchsorted(last, "right")] = place
    return places


def added_rules(thresholds: Thresholds) -> dict[Rule, dict[str, Any]]:
    """The rules of plug-ins, each with its settings."""
    rules = {rule.name: rule for rule in sorted(plugins_of(Rule), key=lambda rule: rule.name)}
    if taken := sorted(rules.keys() & _RESERVED):
        raise UsageError(f"the rule {taken[0]} in {rules[taken[0]].file} has a name of ours. Rename it.")
    if unknown := sorted(thresholds.rules.keys() - rules.keys() - {SUPERSEDED_RULE}):
        hint = did_you_mean(unknown[0], rules)
        raise UsageError(
            f"the thresholds have settings for the rule {unknown[0]}{hint}, which is not loaded. "
            "Load its plug-in with --plugin, or remove them."
        )
    return {rule: rule.settings(thresholds.rules.get(name, {})) for name, rule in rules.items()}


def reasons_with(added: Iterable[Rule]) -> tuple[str, ...]:
    """Every reason of rejection, in the order in which a loss is put down to them."""
    return (*EXACT_REASONS, *(rule.name for rule in (*FIRST_RULES, *added, *LAST_RULES)))


def _defects(rule: Rule, settings: dict[str, Any], footage: Footage, limits: FilterThresholds) -> Defects:
    def ticks() -> pl.DataFrame:
        rows = footage.ticks(rule.columns) if footage.ticks else footage.frames
        if unknown := sorted({*(rule.columns or ())} - {*rows.columns}):
            raise rule.fault(f"asks for the column {unknown[0]}, which no table has.")
        return rows

    found = rule.call(settings, ticks=ticks, footage=lambda: footage, limits=lambda: limits)
    return found if rule.is_built_in else _checked(rule, found, footage.frames.height)


def _flags(rule: Rule, given: Any, wanted: int, meaning: str) -> Flags:
    # Only pandas knows every library's way to say "unknown", and it is slow to import.
    import pandas as pd

    try:
        is_masked = isinstance(given, np.ma.MaskedArray)
        values = np.asarray(given.filled(False) if is_masked else given)
        numbers = np.asarray(pd.to_numeric(pd.Series(values).fillna(0)), float) if values.ndim == 1 else None
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or (values.dtype.kind in "US") or not np.isin(numbers, (0, 1)).all():
        kind = type(given).__name__ + (f" of {given.dtype}" if hasattr(given, "dtype") else "")
        raise rule.fault(f"gave {kind}, but must give {counted(wanted, 'boolean')}, {meaning}.")
    if len(numbers) != wanted:
        raise rule.fault(f"gave {counted(len(numbers), 'flag')}, but must give {wanted:,}, {meaning}.")
    return np.asarray(numbers == 1)


def _checked(rule: Rule, found: Any, frames: int) -> Defects:
    """A plug-in's answer as plain arrays, and functions whose faults are put down to it."""
    if not isinstance(found, Defects):
        return Defects(frames=_flags(rule, found, frames, "one for each tick"))
    changes: dict[str, Any] = {}
    if found.frames is not None:
        changes["frames"] = _flags(rule, found.frames, frames, "one for each tick")
    if found.steps is not None:
        meaning = "one for each step from a tick to the next, which is one fewer than the ticks"
        changes["steps"] = _flags(rule, found.steps, frames - 1, meaning)
    for name in ("most_in_a_row", "fewest_frames"):
        if not isinstance(count := getattr(found, name), Real) or count < 0:
            raise rule.fault(f"gave {name}={count!r}, but must give a number of frames.")

    def blamed(function: Callable[[Any], Any], convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(place: Any) -> Any:
            with rule.blamed():
                return convert(function(place))

        return call

    for name, convert in (("is_bad_start", bool), ("measure", dict), ("explain", _EVIDENCE.validate_python)):
        if (function := getattr(found, name)) is not None:
            changes[name] = blamed(function, convert)
    return replace(found, **changes)


def filter_samples(
    footage: Footage, thresholds: FilterThresholds, added: Mapping[Rule, dict[str, Any]] | None = None
) -> list[dict[str, Any]]:
    """The rows of `filtered_samples`, each with its `defects`. Every aligned frame is in exactly one."""
    frames, added = footage.frames, added or {}
    excluded_by = _range_of_each(
        frames["tick"], ((one.first_tick, one.last_tick) for one in footage.exclusions)
    )
    copied = _range_of_each(frames["frame"], ((one.first_frame, one.last_frame) for one in footage.copies))
    lag_varies = np.zeros(frames.height, bool) if footage.lag_varies is None else footage.lag_varies

    def exact(flags: Flags, message: Callable[[int], str]) -> Defects:
        return Defects(frames=flags, explain=lambda run: Evidence(None, None, message(run[0])))

    found = {
        "excluded": exact(excluded_by >= 0, lambda _: "in exclusions.yaml"),
        "duplicate": exact(copied >= 0, lambda frame: footage.copies[copied[frame]].message),
        "picture_lag": exact(lag_varies, lambda _: "the picture's lag behind the log varies"),
        **{
            rule.name: _defects(rule, added.get(rule, {}), footage, thresholds)
            for rule in (*FIRST_RULES, *added, *LAST_RULES)
        },
    }
    boundaries = {rule.name: _defects(rule, {}, footage, thresholds) for rule in BOUNDARY_RULES}
    breaks = np.diff(lag_varies)
    for labels in (frames["sample_first_tick"].to_numpy(), excluded_by, copied):
        breaks |= np.diff(labels) != 0
    if thresholds.on_defect == "trim":
        rules = [defects for name, defects in (found | boundaries).items() if name not in EXACT_REASONS]
        samples = [piece for sample in split_at(breaks) for piece in _trim(sample, rules)]
    else:
        samples = split_at(
            np.any([breaks, *(one.steps for one in boundaries.values() if one.steps is not None)], axis=0)
        )
    return [
        _judge(footage, sample, found, boundaries)
        | {"note": footage.exclusions[place].note if place >= 0 else None}
        for sample in samples
        for place in [excluded_by[sample[0]]]
    ]


def _judge(
    footage: Footage, sample: Span, found: Mapping[str, Defects], boundaries: Mapping[str, Defects]
) -> dict[str, Any]:
    def ticks_of(span: Span) -> dict[str, Any]:
        ticks = footage.frames["tick"]
        return {"first_tick": ticks[span[0]], "last_tick": ticks[span[1] - 1]}

    def defect(name: str, rule: Defects, span: Span) -> dict[str, Any]:
        return {
            "sample_id": row["sample_id"],
            "reason": name,
            **ticks_of(span),
            **rule.evidence(span)._asdict(),
        }

    row = ticks_of(sample)
    row["sample_id"] = sample_id(footage.session, row["first_tick"])
    defects = [defect(name, rule, span) for name, rule in found.items() if (span := rule.worst(sample))]
    # Each goes with the sample that holds the frame before it. A cut names both its frames.
    ends = [
        defect(name, rule, (step, step + (2 if name == cut.name else 1)))
        for name, rule in boundaries.items()
        if rule.steps is not None
        for step in (np.flatnonzero(rule.steps[slice(*sample)]) + sample[0]).tolist()
    ]
    return (
        {column: value for rule in found.values() for column, value in rule.measure(sample).items()}
        | row
        | {
            "frames": sample[1] - sample[0],
            "kept": not defects,
            "reasons": [defect["reason"] for defect in defects],
            "defects": defects + ends,
            "not_applied": [name for name, rule in found.items() if not rule.applies],
        }
    )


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
