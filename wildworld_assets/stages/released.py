"""What the measuring and aligning stages do in place of their own work, for a sample of the released dataset."""

import polars as pl
import pyarrow as pa

from wildworld_assets.capture.csv_cells import Sheet, read_sheet
from wildworld_assets.capture.released import RGB_FILE, SKELETON_FILE, STATE_FILE
from wildworld_assets.capture.skeleton_file import read_skeletons
from wildworld_assets.capture.state_csv import check_rows, released_states
from wildworld_assets.curation.alignment import Alignment
from wildworld_assets.errors import CaptureError
from wildworld_assets.output.tables import ENGINE_STATES, QR_TIMESTAMPS
from wildworld_assets.stages.session import Session


def is_kept_whole(session: Session) -> bool:
    """Its authors have filtered a released sample, so it is neither decoded nor judged unless asked."""
    return session.spec.is_released and not session.thresholds.released.filter


def state_ingredients(session: Session) -> dict[str, object]:
    files = [file for stream, file in session.spec.files.items() if stream not in session.spec.videos]
    return {
        **{file: session.capture.info(file).version for file in files},
        "thresholds.combat_distance": [session.spec.fps, session.thresholds.released.combat_distance],
    }


def open_sheet(session: Session) -> Sheet:
    with session.capture.open(STATE_FILE) as file:
        sheet = read_sheet(file, STATE_FILE)
    check_rows(sheet)
    return sheet


def read_states(session: Session, sheet: Sheet | None = None) -> tuple[pa.Table, bool]:
    """The rows of `engine_states`, and whether their mode was derived."""
    sheet = sheet or open_sheet(session)
    skeletons = {}
    if session.capture.has(SKELETON_FILE):
        with session.capture.open(SKELETON_FILE) as file:
            skeletons = read_skeletons(file, sheet.rows)
    distance = session.thresholds.released.combat_distance
    return released_states(
        sheet, skeletons, fps=session.spec.fps, combat_distance=distance
    ), "mode" not in sheet.titles


def derived_mode_notice(combat_distance: float) -> str:
    return (
        f"{STATE_FILE} has no mode, so it is derived: combat while a monster is within {combat_distance:g} world "
        "units of the player (released.combat_distance), else travel."
    )


def pair_in_order(session: Session) -> Alignment:
    """Row k is frame k. Only a frame that a scan found damaged is left out."""
    ticks, frames = (
        session.read(ENGINE_STATES, ["tick", "tick_us"]),
        session.read(QR_TIMESTAMPS, ["frame", "intact"]),
    )
    if ticks.height != frames.height:
        raise CaptureError(
            f"{STATE_FILE} has {ticks.height:,} rows, but {RGB_FILE} has {frames.height:,} frames, so no row can be "
            "trusted to be its frame's. Delete any row of totals or units, or download the sample again."
        )
    if (pairs := ticks.hstack(frames).filter("intact")).is_empty():
        raise CaptureError(f"every frame of {RGB_FILE} is damaged. Download it again.")
    pairs = pairs.with_columns(
        offset_us=pl.lit(0, pl.Int64),
        sample_first_tick=pl.when(pl.col("tick").diff() == 1).then(None).otherwise("tick").forward_fill(),
    )
    return Alignment(pairs, fast_log=False, match_rate=pairs.height / ticks.height)
