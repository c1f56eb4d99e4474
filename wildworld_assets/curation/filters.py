"""Judging samples by the rules, and trimming around the defects that those find."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.defects import Defects, Evidence, Footage
from wildworld_assets.curation.rules import FIRST_RULES, LAST_RULES
from wildworld_assets.curation.runs import Span, in_runs_over, split_at
from wildworld_assets.thresholds import FilterThresholds

__all__ = ["REASONS", "Footage", "filter_samples", "sample_id"]

REASONS = ("excluded", *(rule.__name__ for rule in (*FIRST_RULES, *LAST_RULES)))


def sample_id(session: str, first_tick: int) -> str:
    return f"{session}-{first_tick:07d}"


def _exclusion_of_each_frame(footage: Footage) -> NDArray[np.int64]:
    """Its place in the list, or -1."""
    places = np.full(footage.frames.height, -1)
    for place, exclusion in enumerate(footage.exclusions):
        places[footage.frames["tick"].is_between(exclusion.first_tick, exclusion.last_tick).to_numpy()] = (
            place
        )
    return places


def filter_samples(footage: Footage, thresholds: FilterThresholds) -> list[dict[str, Any]]:
    """The rows of `filtered_samples`, each with its `defects`. Every aligned frame is in exactly one."""
    excluded_by = _exclusion_of_each_frame(footage)
    found = {
        "excluded": Defects(
            frames=excluded_by >= 0, explain=lambda _: Evidence(None, None, "in exclusions.yaml")
        ),
        **{rule.__name__: rule(footage, thresholds) for rule in (*FIRST_RULES, *LAST_RULES)},
    }
    # An exclusion costs only its own ticks, also when defects discard whole samples.
    samples = split_at(
        (np.diff(footage.frames["sample_first_tick"].to_numpy()) != 0) | (np.diff(excluded_by) != 0)
    )
    if thresholds.on_defect == "trim":
        rules = [defects for name, defects in found.items() if name != "excluded"]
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
