"""The review page's row for each session, and the file that it loads when the row is opened."""

import json
from contextlib import suppress
from typing import Any

import polars as pl

from wildworld_assets.engine.project import Project
from wildworld_assets.errors import StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.output.caption_tables import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.output.schema import Table
from wildworld_assets.output.splits import copies_among, copy_warning
from wildworld_assets.output.tables import (
    ALIGNED_SAMPLES,
    CAPTURE_CHECKS,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_DEFECTS,
)
from wildworld_assets.stats.session_page import session_page
from wildworld_assets.storage import remove
from wildworld_assets.wording import counted

Row = dict[str, Any]

_FOLDER = "statistics/sessions"
# Raise it when the same tables should give another file.
_PAGE_VERSION = 2
_MEASURED = (QR_TIMESTAMPS, FRAME_LUMA, ENGINE_STATES, ALIGNED_SAMPLES, FILTERED_SAMPLES)
_CAPTIONS = (SEGMENT_CAPTIONS, SAMPLE_CAPTIONS)
_LOST = "hours_lost_to_"
_ALWAYS_SHOWN = ("picture_lag", "neighbour_pictures")


def session_row(project: Project, name: str) -> Row | None:
    """From receipts alone. None for a session that a run is retiring at this moment."""
    tables = (*_MEASURED, SAMPLE_DEFECTS, *_CAPTIONS, CAPTURE_CHECKS)
    receipts = {table: receipt for table in tables if (receipt := project.out.receipt(table, name))}
    if not all(table in receipts for table in _MEASURED):
        return None
    frames, filtered = receipts[QR_TIMESTAMPS].facts["frames"], receipts[FILTERED_SAMPLES].facts
    hours_lost, reason = max(
        (hours, key.removeprefix(_LOST)) for key, hours in filtered.items() if key.startswith(_LOST)
    )
    verdicts = receipts[CAPTURE_CHECKS].facts["verdicts"] if CAPTURE_CHECKS in receipts else []
    findings = [v["message"] for v in verdicts if v["passed"] and v["check"] in _ALWAYS_SHOWN]
    if lag_frames := receipts[ALIGNED_SAMPLES].facts.get("lag_frames"):
        way = "late" if lag_frames > 0 else "early"
        findings.append(f"Its pictures came {counted(abs(lag_frames), 'frame')} {way}, which is corrected.")
    shown = [receipt.data_version for table, receipt in receipts.items() if table is not CAPTURE_CHECKS]
    return {
        # Named by its content, so a file is written once and a browser never shows an old one.
        "key": digest([name, shown, _PAGE_VERSION]),
        "name": name,
        "split": project.splits.of(name),
        "frames": frames,
        "match_rate": receipts[ALIGNED_SAMPLES].facts["match_rate"],
        "kept_share": filtered["kept_frames"] / frames,
        "main_loss": reason if hours_lost else None,
        "warnings": [warning for receipt in receipts.values() for warning in receipt.warnings],
        "findings": findings,
    }


def _page(project: Project, name: str) -> Row:
    out = project.out

    def if_made(table: Table) -> pl.DataFrame:
        return out.read(table, name) if out.receipt(table, name) else table.empty()

    captioned = if_made(SAMPLE_CAPTIONS).select("sample_id", "caption")
    return session_page(
        aligned=out.read(ALIGNED_SAMPLES, name),
        luma=out.read(FRAME_LUMA, name),
        samples=out.read(FILTERED_SAMPLES, name).join(
            captioned, on="sample_id", how="left", maintain_order="left"
        ),
        segments=if_made(SEGMENT_CAPTIONS),
        defects=if_made(SAMPLE_DEFECTS),
    )


def publish_sessions(project: Project, names: list[str]) -> list[Row]:
    present = project.out.store.files(_FOLDER)
    rows = [row for name in names if (row := session_row(project, name))]
    copies = copies_among(project.out, names)
    for row in rows:
        if row["name"] in copies:
            row["warnings"].append(copy_warning(copies[row["name"]]))
        if f"{row['key']}.js" not in present:
            try:
                page = json.dumps(_page(project, row["name"]), separators=(",", ":"))
            except (FileNotFoundError, IndexError, ValueError, pl.exceptions.PolarsError) as error:
                raise StorageError(
                    f"the tables of {row['name']} changed as they were read. Run again."
                ) from error
            project.out.store.write(
                f"{_FOLDER}/{row['key']}.js", f'showSession("{row["key"]}",{page});'.encode()
            )
    return rows


def remove_old_pages(project: Project, rows: list[Row]) -> None:
    store = project.out.store
    for file in store.files(_FOLDER).keys() - {f"{row['key']}.js" for row in rows}:
        # A page of ours starts by giving its own name.
        signature = f'showSession("{file.removesuffix(".js")}",'.encode(errors="replace")
        with suppress(FileNotFoundError):
            with store.open(f"{_FOLDER}/{file}") as page:
                is_ours = page.read(len(signature)) == signature
            remove(store, [f"{_FOLDER}/{file}"] if is_ours else [])
