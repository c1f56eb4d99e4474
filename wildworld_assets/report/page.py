"""report.html: a summary of the dataset that opens from disk, and that the browser shows with links."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import jinja2

from wildworld_assets.engine.output import Output
from wildworld_assets.report.labels import reason_label
from wildworld_assets.report.sample_index import INDEXED_TABLES, rows_version
from wildworld_assets.report.statistics import action_label
from wildworld_assets.storage import Store, remove
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    CAPTURE_CHECKS,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
)
from wildworld_assets.wording import counted, duration

Row = dict[str, Any]
_OLD_PAGES = "statistics/sessions"
_MEASURED = (QR_TIMESTAMPS, FRAME_LUMA, ENGINE_STATES, ALIGNED_SAMPLES, FILTERED_SAMPLES)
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
    "reason_label": reason_label,
}
_TEMPLATES.globals["samples_with"] = lambda **query: (
    "/?" + urlencode({name: value for name, value in query.items() if value is not None})
)


def render_report(statistics: Row, details: Row, *, in_browser: bool = False) -> str:
    """The text of report.html, or with `in_browser` only its body, in which each count links to its samples.

    `details` has the thresholds' `distributions`, and each `session_row` under `sessions`.
    """
    template = _TEMPLATES.get_template("summary.html.jinja" if in_browser else "report.html.jinja")
    return template.render(s=statistics, in_browser=in_browser, **details)


def session_row(out: Output, name: str, split: str) -> Row | None:
    """A session's figures and warnings, from receipts alone. None if a run is retiring it just now."""
    tables = dict.fromkeys((*_MEASURED, *INDEXED_TABLES, CAPTURE_CHECKS))
    receipts = {table: receipt for table in tables if (receipt := out.receipt(table, name))}
    if not all(table in receipts for table in _MEASURED):
        return None
    frames, filtered = receipts[QR_TIMESTAMPS].metadata["frames"], receipts[FILTERED_SAMPLES].metadata
    hours_lost, reason = max(
        (hours, key.removeprefix(_LOST)) for key, hours in filtered.items() if key.startswith(_LOST)
    )
    verdicts = receipts[CAPTURE_CHECKS].metadata["verdicts"] if CAPTURE_CHECKS in receipts else []
    shown = (v for v in verdicts if v["passed"] and v["check"] in _ALWAYS_SHOWN)
    findings = [v["message"].removeprefix(f"{v['check']}: ") for v in shown]
    if lag_frames := receipts[ALIGNED_SAMPLES].metadata.get("lag_frames"):
        way = "late" if lag_frames > 0 else "early"
        findings.append(f"Its pictures came {counted(abs(lag_frames), 'frame')} {way}, which is corrected.")
    return {
        "name": name,
        "split": split,
        "frames": frames,
        # Both are shares of the recorded frames, so that the second is never the greater.
        "matched_share": receipts[ALIGNED_SAMPLES].metadata["matched_ticks"] / frames,
        "kept_share": filtered["kept_frames"] / frames,
        "cuts": filtered.get("cuts", 0),
        "main_loss": reason if hours_lost else None,
        "warnings": [warning for receipt in receipts.values() for warning in receipt.warnings],
        "findings": findings,
        "rows_version": rows_version({table.name: own.data_version for table, own in receipts.items()}),
    }


def remove_old_pages(store: Store) -> None:
    """An earlier release's report loaded a script for each session."""
    for file in store.files(_OLD_PAGES):
        # One of ours starts by giving its own name.
        signature = f'showSession("{file.removesuffix(".js")}",'.encode(errors="replace")
        with suppress(FileNotFoundError):
            with store.open(f"{_OLD_PAGES}/{file}") as page:
                is_ours = page.read(len(signature)) == signature
            if is_ours:
                remove(store, [f"{_OLD_PAGES}/{file}"])
                store.drop_if_empty(_OLD_PAGES)
