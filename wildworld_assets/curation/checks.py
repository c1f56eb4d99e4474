"""The Great Expectations suites in expectations/, and the stages that judge sessions with them."""

import json
import math
import os
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from wildworld_assets.config.limits import read_setting_file
from wildworld_assets.config.settings import EXPECTATIONS, settings
from wildworld_assets.config.thresholds import CheckThresholds, FilterThresholds, Thresholds
from wildworld_assets.curation.duplicates.claims import copies_to_reject
from wildworld_assets.curation.kept_frames import kept_pairs
from wildworld_assets.curation.lag import lag_remedy, picture_lag
from wildworld_assets.curation.picture_rules import frozen_frames, picture_metrics
from wildworld_assets.curation.runs import longest_run
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.curation.stages import aligned_with_luma, sync_inputs, with_changes, with_motions
from wildworld_assets.curation.timeline import longest_within_us, period_us, tick_steps_us
from wildworld_assets.engine.stage import CheckStage, Metrics, Verdict
from wildworld_assets.errors import UsageError
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    CAPTURE_CHECKS,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_CHANGES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_CHECKS,
)

# Great Expectations keeps its context in a global.
_LOCK = threading.Lock()


def _setting(name: str) -> str:
    return f"`{'checks' if name in CheckThresholds.model_fields else 'filters'}.{name}`"


def _limit(arguments: dict[str, Any]) -> str:
    if arguments.get("min_value") == arguments.get("max_value", ""):
        return str(arguments["max_value"])
    bounds = (("min_value", "at least"), ("max_value", "at most"))
    return " and ".join(
        f"{words} {arguments[key]}" for key, words in bounds if arguments.get(key) is not None
    )


@dataclass(frozen=True)
class Check:
    """One expectation, which shows in Dagster as a check of `asset`."""

    name: str
    asset: str
    figure: str
    remedy: str
    type: str
    kwargs: dict[str, Any]
    unknown: str = "there is nothing to judge."
    detail: str = ""
    """Said after the figure, with others of the session's in braces."""
    description: str = ""
    """What must hold, with thresholds in braces."""

    def describe(self) -> str:
        """It names each threshold and quotes none, since it is shown long after they may have changed."""
        if self.description:
            text = re.sub(r"\{(\w+)[^{}]*\}", lambda field: _setting(field[1]), self.description)
        else:
            named = {
                k: _setting(v["$PARAMETER"]) if isinstance(v, dict) else v for k, v in self.kwargs.items()
            }
            text = (
                f"{self.figure[:1].upper()}{self.figure[1:]} must be {_limit(named) or 'as the suite says'}."
            )
        has_threshold = any(isinstance(value, dict) for value in self.kwargs.values())
        return f"{text} Each result gives the limit in force." if has_threshold else text

    def resolved(self, thresholds: Thresholds) -> dict[str, Any]:
        """The expectation's arguments, with each `$PARAMETER` taken from the thresholds."""
        limits = thresholds.checks.model_dump() | thresholds.filters.model_dump()
        try:
            return {k: limits[v["$PARAMETER"]] if isinstance(v, dict) else v for k, v in self.kwargs.items()}
        except KeyError as error:
            raise UsageError(f"the check {self.name} asks for the unknown threshold {error}.") from error

    def is_off(self, thresholds: Thresholds) -> bool:
        """Whether a threshold that it takes is null."""
        resolved = self.resolved(thresholds)
        return any(isinstance(value, dict) and resolved[key] is None for key, value in self.kwargs.items())

    def message(self, metrics: Metrics, thresholds: Thresholds, *, passed: bool) -> str:
        if (value := metrics[self.kwargs["column"]]) is None:
            return f"{self.name}: {self.unknown}"
        limit = _limit(self.resolved(thresholds))
        message = f"{self.name}: {self.figure} is {value:.6g}" + (
            f", and should be {limit}." if limit else "."
        )
        if self.detail:
            message += " " + self.detail.format_map(metrics)
        remedy = re.sub(r"\{(\w+)\}", lambda name: str(metrics.get(name[1], name[0])), self.remedy)
        return message if passed else f"{message} {remedy}".strip()


def load_suite(name: str) -> "Suite":
    """From the folder in WILDWORLD_EXPECTATIONS if it has this suite, else the shipped one."""
    path = Path(settings().expectations or EXPECTATIONS) / f"{name}.json"
    if not path.parent.is_dir():
        raise UsageError(f"WILDWORLD_EXPECTATIONS is {path.parent}, which is not a folder.")
    path = path if path.exists() else EXPECTATIONS / path.name
    try:
        with path.open("rb") as file:
            return Suite(tuple(map(_check, json.loads(read_setting_file(file, str(path)))["expectations"])))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a suite like the shipped one ({error!r}).") from error


def _check(expectation: dict[str, Any]) -> Check:
    meta, kwargs = expectation["meta"], expectation["kwargs"]
    figure = meta.get("figure", kwargs["column"])
    return Check(
        meta["check"],
        meta["asset"],
        figure,
        meta.get("remedy", ""),
        expectation["type"],
        kwargs,
        **{key: meta[key] for key in ("unknown", "detail", "description") if key in meta},
    )


@cache
def _batch_definition() -> Any:
    """The import takes seconds, so it waits until there is something to validate.

    It cannot go on in the background: it loads SQLAlchemy's ORM, and Dagster's queries fail while that is half made.
    """
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(project_config=config, mode="ephemeral")
    asset = context.data_sources.add_pandas("sessions").add_dataframe_asset("figures")
    return asset.add_batch_definition_whole_dataframe("batch")


def _failing_rows(
    checks: Sequence[Check], rows: list[Metrics], thresholds: Thresholds
) -> dict[str, set[int]]:
    definition = _batch_definition()
    import great_expectations as gx
    import pandas as pd
    from great_expectations.exceptions.exceptions import GreatExpectationsError

    try:
        expectations = [
            getattr(gx.expectations, check.type.title().replace("_", ""))(
                **check.resolved(thresholds), meta={"check": check.name}
            )
            for check in checks
        ]
    except (GreatExpectationsError, AttributeError, ValueError) as error:
        raise UsageError(f"Great Expectations refuses a suite: {error}") from error
    rows = [{name: value for name, value in row.items() if not isinstance(value, str)} for row in rows]
    batch = definition.get_batch({"dataframe": pd.DataFrame(rows, dtype=float)})
    validation = batch.validate(gx.ExpectationSuite("sessions", expectations), result_format="COMPLETE")
    failing = {}
    for result in validation.results:
        name = result.expectation_config.meta["check"]
        if "unexpected_index_list" not in result.result:
            raise UsageError(
                f"the check {name} must judge each value of one of the columns {', '.join(rows[0])}."
            )
        failing[name] = set(result.result["unexpected_index_list"])
    return failing


@dataclass(frozen=True)
class Suite:
    """The checks of one file in expectations/."""

    checks: tuple[Check, ...]

    def validate(self, metrics: dict[str, Metrics], thresholds: Thresholds) -> dict[str, list[Verdict]]:
        """Each session's verdicts, from one validation: its cost hardly depends on the number of rows."""
        checks = self.checks
        in_force = [check for check in checks if not check.is_off(thresholds)]
        with _LOCK:
            failing = (
                _failing_rows(in_force, list(metrics.values()), thresholds) if in_force and metrics else {}
            )

        def verdict(check: Check, row: int, values: Metrics) -> Verdict:
            passed = row not in failing.get(check.name, ())
            message = check.message(values, thresholds, passed=passed)
            return {"check": check.name, "passed": passed, "message": message}

        return {
            session: [verdict(check, row, values) for check in checks]
            for row, (session, values) in enumerate(metrics.items())
        }


def _measure_capture(session: CuratedSession) -> Metrics:
    ticks = session.read(ENGINE_STATES, ["tick", "tick_us"])
    luma, aligned = session.read(FRAME_LUMA, ["luma"]), session.metadata(ALIGNED_SAMPLES)
    pairs = session.read(ALIGNED_SAMPLES)
    lag = picture_lag(with_motions(session, pairs).filter(~pl.col("lag_varies")))
    return {
        "code_read_rate": session.metadata(QR_TIMESTAMPS)["code_read_rate"],
        "match_rate": aligned["match_rate"],
        "neighbour_frames": aligned["neighbour_frames"],
        "neighbour_share": aligned["neighbour_frames"] / aligned["matched_ticks"],
        "picture_lag_frames": lag.frames,
        "lag_confidence": lag.confidence,
        "lag_correlation": lag.correlation,
        **capture_metrics(ticks, luma, session.thresholds.filters, session.spec.fps),
        **({"tick_gap_share": None} if session.spec.frames_stand else {}),
        "lag_remedy": lag_remedy(session.spec, lag.frames or 0, pairs["offset_us"]),
    }


def _measure_kept_samples(session: CuratedSession) -> Metrics:
    samples = session.read(FILTERED_SAMPLES)
    frames, filters = with_changes(session, aligned_with_luma(session)), session.thresholds.filters
    kept = kept_pairs(
        frames.with_columns(frozen=frozen_frames(frames["change"].to_numpy(), filters)), samples
    )
    copied = sum(
        kept["frame"].is_between(copy.first_frame, copy.last_frame).sum()
        for copy in copies_to_reject(session.project, session.name)
    )
    pictures = picture_metrics(kept.clear() if session.is_kept_whole else kept, filters, session.spec.fps)
    return (
        pictures
        | {"copied_frames": None if filters.min_copy_seconds is None else copied}
        | kept_sample_metrics(
            frames,
            samples.clear() if session.is_kept_whole else samples,
            filters,
            fps=session.spec.fps,
            fast_log=session.metadata(ALIGNED_SAMPLES)["fast_log"] or session.spec.frames_stand,
        )
    )


def _inputs(suite: Suite) -> Callable[[CuratedSession], dict[str, object]]:
    def inputs(session: CuratedSession) -> dict[str, object]:
        filters = session.thresholds.filters
        return {
            "thresholds.checks": [(c.name, c.type, c.resolved(session.thresholds)) for c in suite.checks],
            "thresholds.luma_gap": [filters.min_luma, filters.max_luma, filters.max_gap_periods],
            "spec.fps": session.spec.fps,
            **sync_inputs(session),
        }

    return inputs


_CAPTURE_SUITE, _KEPT_SUITE = load_suite("capture"), load_suite("kept_samples")

CHECK_CAPTURE = CheckStage(
    tables=(CAPTURE_CHECKS,),
    needs=(QR_TIMESTAMPS, FRAME_LUMA, ENGINE_STATES, ALIGNED_SAMPLES),
    inputs=_inputs(_CAPTURE_SUITE),
    suite=_CAPTURE_SUITE,
    measure=_measure_capture,
    code_version=3,
    blocking=False,
)
CHECK_KEPT_SAMPLES = CheckStage(
    tables=(SAMPLE_CHECKS,),
    needs=(FRAME_LUMA, FRAME_CHANGES, ALIGNED_SAMPLES, FILTERED_SAMPLES),
    inputs=_inputs(_KEPT_SUITE),
    suite=_KEPT_SUITE,
    measure=_measure_kept_samples,
    blocking=True,
)


def is_extreme(filters: FilterThresholds) -> pl.Expr:
    """Whether the column `luma` is too dark or too bright."""
    return ~pl.col("luma").is_between(filters.min_luma, filters.max_luma)


def is_tick_gap(step_us: pl.Expr, filters: FilterThresholds, fps: float) -> pl.Expr:
    """Whether a step between two ticks is too long, or does not go forward."""
    return ~step_us.is_between(1, longest_within_us(filters.max_gap_periods, fps))


def _with_steps(ticks: pl.DataFrame, fps: float) -> pl.DataFrame:
    """`step_us` is the time since the tick before."""
    steps_us = pl.Series(tick_steps_us(ticks["tick_us"].to_numpy(), fps))
    return ticks.with_columns(step_us=pl.Series([None], dtype=pl.Int64).append(steps_us))


def capture_metrics(
    ticks: pl.DataFrame, luma: pl.DataFrame, filters: FilterThresholds, fps: float
) -> Metrics:
    """The shares of tick gaps and of extreme frames in a whole capture."""
    is_gap = is_tick_gap(pl.col("step_us"), filters, fps)
    return {
        "tick_gap_share": _with_steps(ticks, fps).select(is_gap.mean()).item(),
        "extreme_luma_share": luma.select(is_extreme(filters).mean()).item(),
    }


def kept_sample_metrics(
    frames: pl.DataFrame, samples: pl.DataFrame, filters: FilterThresholds, *, fps: float, fast_log: bool
) -> Metrics:
    """Measured afresh from the aligned frames and their luma, so that a fault in the filters shows."""
    kept = kept_pairs(_with_steps(frames, fps), samples).group_by("sample_id")
    per_sample = kept.agg(is_extreme(filters).alias("extreme"), steps_us=pl.col("step_us").slice(1))
    steps_us = per_sample["steps_us"].explode().drop_nulls().to_numpy()
    longest_gap = None
    if len(steps_us) and not fast_log:
        longest_gap = math.inf if steps_us.min() <= 0 else float(int(steps_us.max()) / period_us(fps))
    return {
        "longest_gap_periods": longest_gap,
        "longest_extreme_run": max(
            (longest_run(flags.to_numpy()) for flags in per_sample["extreme"]), default=None
        ),
        "fewest_frames": min(map(len, per_sample["extreme"]), default=None),
    }
