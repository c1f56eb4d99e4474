"""report.html: the review page, which needs no server or network, and the file that it loads for each session."""

import base64
import json
from contextlib import suppress
from typing import Any

import jinja2
import numpy as np
import polars as pl

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.curation.splits import copies_among, copy_warning, splits_of
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.report.statistics import action_label
from wildworld_assets.storage import remove
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    CAPTURE_CHECKS,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_DEFECTS,
)
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.wording import counted, duration

_BINS = 240
_MOST_SAMPLES = 400
_MOST_THUMBNAILS = 60
_MOST_SEGMENTS = 12
Row = dict[str, Any]
_FOLDER = "statistics/sessions"
# Raise it when the same tables should give another file.
_PAGE_VERSION = 2
_MEASURED = (QR_TIMESTAMPS, FRAME_LUMA, ENGINE_STATES, ALIGNED_SAMPLES, FILTERED_SAMPLES)
_CAPTIONS = (SEGMENT_CAPTIONS, SAMPLE_CAPTIONS)
_LOST = "hours_lost_to_"
_ALWAYS_SHOWN = ("picture_lag", "neighbour_pictures")


def page_templates(package: str) -> jinja2.Environment:
    """A Jinja environment, with HTML escaping, for the folder `templates` of `package`."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


_TEMPLATES = page_templates("wildworld_assets.report")
_TEMPLATES.filters |= {
    "action_label": action_label,
    "counted": counted,
    "hours": lambda hours: duration(hours * 3600),
    "number": lambda value: "none" if value is None else f"{value:,.10g}",
    "percent": lambda share: f"{share:.1%}",
}


def render_report(
    statistics: dict[str, Any],
    distributions: list[dict[str, Any]],
    sessions: list[dict[str, Any]],
    limits: Thresholds,
) -> str:
    """The text of report.html, from the statistics, the thresholds' histograms and each `session_row`."""
    data = {"sessions": sessions, "limits": limits.model_dump(include={"alignment", "filters"})}
    return _TEMPLATES.get_template("report.html.jinja").render(
        s=statistics, distributions=distributions, data=data
    )


def _band(rows: pl.DataFrame, value: pl.Expr, frames: int) -> list[tuple[Any, ...]]:
    """Per stretch of the video: where it starts, as a share, and the least and greatest value."""
    start = (pl.col("frame") * _BINS // frames / _BINS).round(4).alias("start")
    bands = rows.group_by(start).agg(low=value.min().round(1), high=value.max().round(1))
    return bands.drop_nulls().sort("start").rows()


def _thumbnail(thumbnails: pl.DataFrame, frame: int) -> str | None:
    if thumbnails.is_empty():
        return None
    nearest = int(np.abs(thumbnails["frame"].to_numpy() - frame).argmin())
    return base64.b64encode(thumbnails["thumbnail"][nearest]).decode()


def session_page(
    *,
    aligned: pl.DataFrame,
    luma: pl.DataFrame,
    samples: pl.DataFrame,
    segments: pl.DataFrame,
    defects: pl.DataFrame,
) -> dict[str, Any]:
    """What the page shows of one session, from its tables.

    `samples` has a `caption` too. Of very many samples, the longest show.
    """
    thumbnails = luma.drop_nulls("thumbnail")
    listed = samples.sort("frames", descending=True, maintain_order=True).head(_MOST_SAMPLES)
    # Rejections come first for thumbnails, since they are what a reader has to judge.
    pictured = set(listed.sort("kept", maintain_order=True)["sample_id"].head(_MOST_THUMBNAILS))
    entries = []
    for sample in listed.sort("first_tick").iter_rows(named=True):
        rows = aligned.slice(aligned["tick"].search_sorted(sample["first_tick"]), sample["frames"])
        faults = defects.filter(sample_id=sample["sample_id"]).select(
            "reason", "first_tick", "last_tick", "message"
        )
        shown = faults.row(0, named=True) if faults.height else sample
        row = rows["tick"].search_sorted((shown["first_tick"] + shown["last_tick"] + 1) // 2)
        own = segments.filter(sample_id=sample["sample_id"])
        entries.append(
            {
                key: sample[key]
                for key in ("sample_id", "first_tick", "last_tick", "frames", "reasons", "note", "caption")
            }
            | {
                "span": [rows["frame"][0] / luma.height, (rows["frame"][-1] + 1) / luma.height],
                "defects": faults.rows(),
                "moment": rows["tick"][row],
                "thumbnail": _thumbnail(thumbnails, rows["frame"][row])
                if sample["sample_id"] in pictured
                else None,
                "segments": own.select("first_tick", "caption").head(_MOST_SEGMENTS).rows(),
                "more_segments": max(0, own.height - _MOST_SEGMENTS),
            }
        )
    return {
        "samples": entries,
        "unlisted": samples.height - listed.height,
        "luma": _band(luma, pl.col("luma"), luma.height),
        "offset_ms": _band(aligned, pl.col("offset_us") / 1000, luma.height),
    }


def session_row(project: Project, name: str) -> Row | None:
    """The session's row in the page's table, from receipts alone. None if a run is retiring it just now."""
    tables = (*_MEASURED, SAMPLE_DEFECTS, *_CAPTIONS, CAPTURE_CHECKS)
    receipts = {table: receipt for table in tables if (receipt := project.out.receipt(table, name))}
    if not all(table in receipts for table in _MEASURED):
        return None
    frames, filtered = receipts[QR_TIMESTAMPS].metadata["frames"], receipts[FILTERED_SAMPLES].metadata
    hours_lost, reason = max(
        (hours, key.removeprefix(_LOST)) for key, hours in filtered.items() if key.startswith(_LOST)
    )
    verdicts = receipts[CAPTURE_CHECKS].metadata["verdicts"] if CAPTURE_CHECKS in receipts else []
    findings = [v["message"] for v in verdicts if v["passed"] and v["check"] in _ALWAYS_SHOWN]
    if lag_frames := receipts[ALIGNED_SAMPLES].metadata.get("lag_frames"):
        way = "late" if lag_frames > 0 else "early"
        findings.append(f"Its pictures came {counted(abs(lag_frames), 'frame')} {way}, which is corrected.")
    shown = [receipt.data_version for table, receipt in receipts.items() if table is not CAPTURE_CHECKS]
    return {
        # Named by its content, so a file is written once and a browser never shows an old one.
        "key": digest([name, shown, _PAGE_VERSION]),
        "name": name,
        "split": splits_of(project).of(name),
        "frames": frames,
        "match_rate": receipts[ALIGNED_SAMPLES].metadata["match_rate"],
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
    """Writes the file of each named session that lacks it, and gives their rows."""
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
    """Removes the sessions' files that none of `rows` names."""
    store = project.out.store
    for file in store.files(_FOLDER).keys() - {f"{row['key']}.js" for row in rows}:
        # A page of ours starts by giving its own name.
        signature = f'showSession("{file.removesuffix(".js")}",'.encode(errors="replace")
        with suppress(FileNotFoundError):
            with store.open(f"{_FOLDER}/{file}") as page:
                is_ours = page.read(len(signature)) == signature
            if is_ours:
                remove(store, [f"{_FOLDER}/{file}"])
