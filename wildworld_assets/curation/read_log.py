"""The stage that reads a capture's log and the player's inputs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.action_kinds import AXES_KEY, OWN_SPACE_KEY, log_inputs, shape_of_axes
from wildworld_assets.engine.project import Session
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.base import LogReading, source_of
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.inputs.collecting import InputLog, StoredInputs, input_pieces
from wildworld_assets.sources.inputs.withholding import TypedExtras
from wildworld_assets.sources.logs.action_titles import unmapped_action_warnings
from wildworld_assets.sources.logs.state_columns import most_joints
from wildworld_assets.sources.logs.step_log import StepLog
from wildworld_assets.sources.values import unit_mismatch
from wildworld_assets.tables.curation import ENGINE_STATES, PLAYER_INPUTS, RAW_STREAMS, STEP_COLUMNS
from wildworld_assets.wording import counted, duration, listed, meant_by

WITHHELD_KEY = "withheld_input_s"
FIRST_WITHHOLDING_VERSION = 3
"""Tables of an earlier code version hold every key that was recorded."""

_MOST_MODES = 100
_COARSEST_STEP_PERIODS = 3


class _HasTypedExtrasError(Exception):
    """Abandons a table whose extras prove to hold what was typed, before it is stored."""

    def __init__(self, typed: TypedExtras) -> None:
        self.typed = typed


class _Tally:
    """What is noted of the states as they are written."""

    def __init__(self) -> None:
        self.largest_skeletons: dict[str, int] = {}
        self.modes: set[str | None] = set()
        self.has_action_ids = False
        self.extras: set[str] = set()
        self._times_us: list[NDArray[np.int64]] = []

    def add(self, batch: pa.Table) -> None:
        for name, count in most_joints(batch).items():
            self.largest_skeletons[name] = max(count, self.largest_skeletons.get(name, 0))
        self.modes.update(batch["mode"].unique().to_pylist() if len(self.modes) < _MOST_MODES else ())
        self.has_action_ids |= batch["motion_id"].null_count < len(batch)
        self.extras.update(batch["extra"].combine_chunks().flatten().field("name").unique().to_pylist())
        self._times_us.append(np.array(batch["tick_us"]))

    @property
    def times_us(self) -> NDArray[np.int64]:
        return np.concatenate(self._times_us)

    def warnings(self, log: str | None) -> Iterator[str]:
        for mode in sorted(filter(None, self.modes)):
            if meant := meant_by(mode, ("combat", "travel")):
                yield f"The mode {mode!r} in {log} counts as one of its own. Did you mean {meant}?"


def _check_times_advance(spec: SessionSpec, times_us: NDArray[np.int64]) -> None:
    """Beside a clock, the alignment has more to say of it."""
    distinct_us = np.unique(times_us)
    is_coarse = (np.diff(distinct_us) > _COARSEST_STEP_PERIODS * 1e6 / spec.fps).all()
    if spec.sync != "clock" and is_coarse and 2 * len(distinct_us) < len(times_us):
        by_index = " Or leave the times out, and row k is at k / fps." if spec.sync == "index" else ""
        raise CaptureError(
            f"the times in {spec.log} do not advance from row to row: its {len(times_us):,} rows have "
            f"{counted(len(distinct_us), 'different time')}, as when float32 or a spreadsheet has rounded them. "
            f"Write them in full, as float64 or whole numbers.{by_index}"
        )


def _stored_inputs(inputs: InputLog, first_us: int, end_us: int) -> StoredInputs:
    earliest_us, latest_us = inputs.span_us
    if earliest_us > end_us or latest_us < first_us:
        unit = unit_mismatch(earliest_us, first_us)
        raise CaptureError(
            f"no event of {inputs.file} is within the time of the log: they run from {earliest_us / 1000:,.0f} ms, and "
            f"its ticks from {first_us / 1000:,.0f} ms to {end_us / 1000:,.0f} ms. "
            + (f"They seem to be in {unit}. Write milliseconds." if unit else "Put both on one clock.")
        )
    return inputs.stored(first_us, end_us)


def _with_actions(others: pl.DataFrame | None, actions: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The pieces of both, in order of time."""
    rest = PLAYER_INPUTS.from_rows([]) if others is None else others
    for piece in actions:
        if piece.height:
            count = rest["start_us"].search_sorted(piece["start_us"][-1])
            both = pl.concat([*input_pieces(rest[:count]), piece], how="diagonal")
            yield both.sort("start_us", maintain_order=True)
            rest = rest[count:]
    yield from input_pieces(rest)


def _input_names(
    session: Session, inputs: StoredInputs | None, space: ActionSpace | None
) -> dict[str, list[str]]:
    names = {
        fact: sorted(inputs.rows.filter(kind=kind)["name"].unique()) if inputs else []
        for fact, kind in (("keys", "key"), ("axes", "axis"))
    }
    if space:
        fact = "axes" if space.kind == "axes" else "keys"
        if both := sorted({*names[fact]} & {*space.input_names}):
            raise CaptureError(
                f"{both[0]} is both an action in {session.spec.log} and one of the player's {fact}, so it would count "
                "twice. Give it another name in action_names."
            )
        names[fact] = sorted({*names[fact], *space.input_names})
    return names


def _write_inputs(
    session: Session, write: Writes, inputs: StoredInputs | None, log: LogReading
) -> dict[str, Any]:
    """Gives metadata for `engine_states`, so that whatever depends on the log follows its inputs too."""
    actions = log.steps.actions if isinstance(log, StepLog) else None
    if inputs is None and actions is None:
        write.table(PLAYER_INPUTS, PLAYER_INPUTS.empty())
        return {}
    names = _input_names(session, inputs, actions.space if actions else None)
    with write.pieces(PLAYER_INPUTS) as writer:
        of_actions = log.action_inputs() if isinstance(log, StepLog) else ()
        for piece in _with_actions(inputs.rows if inputs else None, of_actions):
            writer.append(piece)
        writer.metadata = names
    metadata: dict[str, Any] = {
        **names,
        "inputs_version": session.required_receipt(PLAYER_INPUTS).data_version,
    }
    if inputs and inputs.withheld:
        metadata[WITHHELD_KEY] = sum(end_us - start_us for start_us, end_us in inputs.withheld) / 1e6
    return metadata


def _with_step_columns(states: pa.Table) -> pa.Table:
    for name in STEP_COLUMNS.keys() - states.column_names:
        states = states.append_column(
            name, pa.nulls(len(states), ENGINE_STATES.arrow_schema.field(name).type)
        )
    return states


def _as_in_the_dataset(session: Session, log: LogReading, fingerprint: Fingerprint) -> dict[str, Any]:
    """Has the action read as axes if other sessions show it to be. Gives metadata for `engine_states`."""
    if not (isinstance(log, StepLog) and log.steps.actions and AXES_KEY in fingerprint):
        return {}
    own = log.steps.actions.space
    if own.kind in ("axes", "name") or own.shape != shape_of_axes(session):
        return {}
    log.read_as_axes()
    return {OWN_SPACE_KEY: own.as_document()}


def _write_tables(session: Session, write: Writes, typed: TypedExtras | None) -> None:
    capture, tally, found = session.capture, _Tally(), TypedExtras()
    with (
        capture.kind.blamed(),
        source_of(capture).open_log(capture, session.thresholds.released) as log,
        write.pieces(ENGINE_STATES) as writer,
    ):
        own_space = _as_in_the_dataset(session, log, write.fingerprint)
        for batch in log.batches():
            session.check_not_stopped()
            tally.add(batch)
            found.note(batch)
            writer.append(_with_step_columns(typed.removed_from(batch) if typed else batch))
        times_us = tally.times_us
        _check_times_advance(session.spec, times_us)
        events = source_of(capture).events(capture)
        if events:
            events.heed(log.inputs)
        given, end_us = events or log.inputs, int(times_us.max()) + round(1e6 / session.spec.fps)
        inputs = _stored_inputs(given, int(times_us.min()), end_us) if given else None
        found.withheld = inputs.withheld if inputs else []
        if typed is None and found.are_there:
            raise _HasTypedExtrasError(found)

        writer.metadata = log.metadata | tally.largest_skeletons | _write_inputs(session, write, inputs, log)
        writer.metadata |= own_space
        writer.warnings += tally.warnings(session.spec.log)
        if capture.kind.name == "described" and not (
            session.spec.step_columns("action") or tally.has_action_ids
        ):
            writer.warnings += unmapped_action_warnings(tally.extras, session.spec.log)
        if events and log.inputs.has_doings:
            writer.warnings.append(
                f"{log.inputs.file} has inputs too, but only those of {events.file} are used."
            )
        if "inputs_version" in writer.metadata:
            writer.metadata["has_action_ids"] = tally.has_action_ids
        if withheld_s := writer.metadata.get(WITHHELD_KEY):
            writer.warnings.append(
                f"{duration(withheld_s)} of the input in {given.file} is withheld, and unknown: it was typed, or "
                "went to another window."
            )
        if inputs and inputs.lost_releases:
            writer.warnings.append(
                f"{given.file} lacks the release of {counted(inputs.lost_releases, 'key')}. The input is unknown "
                "while such a key may have been down."
            )
        if found.text_fields:
            writer.warnings.append(
                f"{session.spec.log} holds typed text in {listed(sorted(found.text_fields))}, which is not stored."
            )
        writer.warnings += log.warnings


def _read_log(session: Session, write: Writes) -> None:
    """What is withheld is known only at the log's end, so a log whose extras tell of it is read twice."""
    try:
        _write_tables(session, write, None)
    except _HasTypedExtrasError as abandoned:
        _write_tables(session, write, abandoned.typed)


def _inputs(session: Session) -> dict[str, object]:
    shape = shape_of_axes(session)
    return log_inputs(session) | ({} if shape is None else {AXES_KEY: shape})


READ_LOG = Stage(
    tables=(ENGINE_STATES, PLAYER_INPUTS),
    after=(RAW_STREAMS,),
    inputs=_inputs,
    sections=("released",),
    compute=_read_log,
    code_version=FIRST_WITHHOLDING_VERSION,
    group="measure",
)
