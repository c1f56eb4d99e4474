"""What preflight finds, and what it says of the log: its rate, its breaks, its fields and their units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from wildworld_assets.config.thresholds import FilterThresholds, Thresholds
from wildworld_assets.curation.checks import is_tick_gap
from wildworld_assets.curation.timeline import is_fast_log
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.wording import counted, listed

# Menus and loading screens rightly lack fields and a sound camera, so only what holds for most ticks is a fault.
_MOST = 0.5


@dataclass(frozen=True)
class Finding:
    topic: str
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str | None = None


def judged(topic: str, message: str, *, is_good: bool, remedy: str, fatal: bool = False) -> Finding:
    """A finding that passes if `is_good`, and otherwise is a warning or, if `fatal`, an error."""
    return (
        Finding(topic, "ok", message)
        if is_good
        else Finding(topic, "error" if fatal else "warning", message, remedy)
    )


def _steps(pieces: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """From each tick to the next, once, though pieces overlap. A torn line keeps its tick number."""
    moves = pl.col("player_pos").arr
    steps = pl.concat(
        piece.select(
            "tick_us",
            step_us=pl.col("tick_us").diff(),
            torn=pl.col("tick").diff() - 1,
            move=pl.sum_horizontal(
                (moves.get(axis).diff() ** 2 for axis in range(3)), ignore_nulls=False
            ).sqrt(),
        )[1:]
        for piece in pieces
    )
    return steps.unique(["tick_us", "step_us"], maintain_order=True)


def _timing(spec: SessionSpec, steps: pl.DataFrame, limits: Thresholds) -> Iterator[Finding]:
    steps_us = steps["step_us"].to_numpy()
    step_us, is_fast = float(np.median(steps_us)), is_fast_log(np.cumsum([0, *steps_us]), spec.fps)
    yield judged(
        "log rate",
        f"A tick every {step_us / 1000:.1f} ms{', a fast log' if is_fast else ''}.",
        is_good=0 < step_us <= 1.25e6 / spec.fps,
        remedy="Log at least once per video frame, in milliseconds, or every sample will have gaps.",
    )
    is_gap = is_tick_gap(pl.col("step_us"), limits.filters, spec.fps)
    gaps, torn = steps.select((is_gap & (pl.col("torn") == 0)).sum(), pl.col("torn").sum()).row(0)
    back = int((steps_us < 0).sum())
    yield judged(
        "log breaks",
        f"{counted(gaps, 'gap')} and {counted(torn, 'torn line')} in {counted(steps.height, 'tick')}."
        + (f" The clock steps back {counted(back, 'time')}." if back else ""),
        is_good=not (torn or back) and gaps / steps.height <= limits.checks.max_tick_gap_share,
        remedy="Each ends a sample. Write whole lines from one thread, with a clock that never "
        "steps, and lower the game's load.",
    )


def _fields(spec: SessionSpec, ticks: pl.DataFrame) -> Iterator[Finding]:
    def vector(name: str) -> pl.Expr:
        return pl.col(name).arr.get(0).is_not_nan()

    def of_characters(known: pl.Expr) -> pl.Expr:
        return pl.col("npcs").list.eval(known).list.any()

    is_never_known = not ticks.select((vector("player_pos") & vector("camera_pos")).any()).item()
    blind = (
        "the teleport filter is off" if spec.view == "first_person" else "samples are rejected as occluded"
    )
    if is_never_known and spec.view != "first_person":
        blind = "the occlusion filter is off, or rejects these ticks if others have them"
    needs = {
        "the player's pos and camera.pos": (vector("player_pos") & vector("camera_pos"), blind),
        "camera.K and camera.rot": (
            vector("camera_K") & vector("camera_rot"),
            "there is no pose, overlap or lag",
        ),
        "joints": (of_characters(pl.element().struct["joints"].list.len() > 0), "the overlap filter is off"),
        "motion_id": (
            pl.col("motion_id").is_not_null(),
            "segments are of the movement keys, or of an unknown action",
        ),
        "mode": (pl.col("mode").is_not_null(), "the benchmark cannot choose combat"),
        "hp": (of_characters(pl.element().struct["hp"].is_not_null()), "captions tell of no damage taken"),
    }
    # A rig with our clock is meant to log everything. Any other source may never have had a camera.
    findings, is_a_rig = [], spec.sync == "clock" and not spec.step_fields
    for name, (known, effect) in needs.items():
        lacking = ticks.select((~known.fill_null(False)).mean()).item()
        if lacking >= _MOST and (lacking < 1 or is_a_rig):
            where = "" if lacking == 1 else f" at {lacking:.0%} of ticks"
            message = f"The log lacks {name}{where}, so {effect}."
            findings.append(Finding("log fields", "warning", message, f"Log {name} at every tick."))
    if spec.step_fields:
        yield Finding("steps", "ok", f"Each row is a step, with its {listed(list(spec.step_fields))}.")
    if is_a_rig and not findings:
        yield Finding("log fields", "ok", "All that the filters, captions and benchmark use are there.")
    yield from findings


def _units(
    spec: SessionSpec, ticks: pl.DataFrame, moves: pl.Series, filters: FilterThresholds
) -> Iterator[Finding]:
    distances = np.linalg.norm(ticks["camera_pos"].to_numpy() - ticks["player_pos"].to_numpy(), axis=1)
    if spec.view != "first_person" and len(known := distances[np.isfinite(distances)]):
        yield judged(
            "camera",
            f"It is typically {np.median(known):.3g} units from the player.",
            is_good=bool(np.median(known) >= filters.min_camera_distance),
            remedy="Samples will be rejected as occluded. Set filters.min_camera_distance in the game's units, "
            "or view to first_person in session.json.",
        )
    if len(moving := moves.filter(moves.is_finite() & (moves > 0))):
        yield judged(
            "movement",
            f"The player typically moves {np.median(moving):.3g} units in a tick.",
            is_good=bool(np.median(moving) <= filters.max_jump) or len(moving) == 1,
            remedy="Samples will be rejected as teleports. Set filters.max_jump in the game's units.",
        )


def log_findings(spec: SessionSpec, pieces: Sequence[pl.DataFrame], limits: Thresholds) -> Iterator[Finding]:
    """Each piece is consecutive rows of `engine_states`."""
    steps, ticks = _steps(pieces), pl.concat(pieces)
    if steps.height and not spec.frames_stand:
        yield from _timing(spec, steps, limits)
    yield from _fields(spec, ticks)
    yield from _units(spec, ticks, steps["move"], limits.filters)
