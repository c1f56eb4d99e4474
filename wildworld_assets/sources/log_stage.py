"""The stage that reads a capture's log and the player's inputs."""

from collections.abc import Iterable
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from wildworld_assets.engine.session import Session
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.output.tables import (
    ENGINE_STATES,
    PLAYER_INPUTS,
    RAW_STREAMS,
)
from wildworld_assets.output.writer import TableWriter
from wildworld_assets.slips import meant_by
from wildworld_assets.sources.inputs.collecting import InputLog, input_pieces
from wildworld_assets.sources.logs.log_values import unit_mismatch
from wildworld_assets.sources.logs.state_columns import most_joints

_MOST_MODES = 100


def _append_states(session: Session, writer: TableWriter, batches: Iterable[pa.Table]) -> dict[str, int]:
    """Gives the sizes of the largest skeletons."""
    largest: dict[str, int] = {}
    modes: set[str | None] = set()
    for batch in batches:
        session.check_not_stopped()
        writer.append(batch)
        largest = {name: max(count, largest.get(name, 0)) for name, count in most_joints(batch).items()}
        modes.update(batch["mode"].unique().to_pylist() if len(modes) < _MOST_MODES else ())
    for mode in sorted(filter(None, modes)):
        if meant := meant_by(mode, ("combat", "travel")):
            writer.warnings.append(
                f"The mode {mode!r} in {session.spec.log} counts as one of its own. Did you mean {meant}?"
            )
    return largest


def _inputs_table(inputs: InputLog, first_us: int, end_us: int) -> pl.DataFrame:
    earliest_us, latest_us = inputs.span_us
    if earliest_us > end_us or latest_us < first_us:
        unit = unit_mismatch(earliest_us, first_us)
        raise CaptureError(
            f"no event of {inputs.file} is within the time of the log: they run from {earliest_us / 1000:,.0f} ms, and "
            f"its ticks from {first_us / 1000:,.0f} ms to {end_us / 1000:,.0f} ms. "
            + (f"They seem to be in {unit}. Write milliseconds." if unit else "Put both on one clock.")
        )
    return inputs.table(first_us, end_us)


def _write_inputs(
    session: Session, write: Writes, inputs: InputLog, span_us: tuple[int, int]
) -> dict[str, Any]:
    """Gives facts for `engine_states`, so that whatever depends on the log follows its inputs too."""
    if not inputs:
        write.table(PLAYER_INPUTS, PLAYER_INPUTS.empty())
        return {}
    rows = _inputs_table(inputs, span_us[0], span_us[1] + round(1e6 / session.spec.fps))
    names = {
        f: sorted(rows.filter(kind=kind)["name"].unique()) for f, kind in (("keys", "key"), ("axes", "axis"))
    }
    with write.pieces(PLAYER_INPUTS) as writer:
        for piece in input_pieces(rows):
            writer.append(piece)
        writer.facts = names
    return {**names, "inputs_version": session.required_receipt(PLAYER_INPUTS).data_version}


def _read_log(session: Session, write: Writes) -> None:
    capture, ends_us, actions = session.capture, [], 0

    def noted(batch: pa.Table) -> pa.Table:
        nonlocal actions
        ends_us.extend(pc.min_max(batch["tick_us"]).as_py().values())
        actions += len(batch) - batch["motion_id"].null_count
        return batch

    with (
        capture.kind.blamed(),
        capture.source.open_log(session) as log,
        write.pieces(ENGINE_STATES) as writer,
    ):
        joints = _append_states(session, writer, map(noted, log.batches()))
        events = capture.source.events(capture)
        if events and log.inputs:
            writer.warnings.append(
                f"{log.inputs.file} has inputs too, but only those of {events.file} are used."
            )
        inputs = _write_inputs(session, write, events or log.inputs, (min(ends_us), max(ends_us)))
        writer.facts = log.facts | joints | inputs | ({"has_action_ids": bool(actions)} if inputs else {})
        writer.warnings += log.warnings


READ_LOG = Stage(
    tables=(ENGINE_STATES, PLAYER_INPUTS),
    after=(RAW_STREAMS,),
    ingredients=lambda session: (
        session.capture.source.log_ingredients(session) | session.capture.kind.ingredients
    ),
    compute=_read_log,
    code_version=2,
    group="measure",
)
