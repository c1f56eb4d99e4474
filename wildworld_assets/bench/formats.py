"""The table as Markdown, LaTeX and CSV. A model's or a clip's name stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from wildworld_assets.bench.metrics import metrics_in
from wildworld_assets.bench.results import Json
from wildworld_assets.bench.sheets import Cell, Sheet, all_rows, notes, sheets
from wildworld_assets.output.receipts import FORMAT

_FIGURE_COLUMNS = {"value": "", "low": "_low", "high": "_high", "backend": "_backend"}
_FIGURE_COLUMNS |= {"paper_protocol": "_paper_protocol"}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"†": r"$^\dagger$", "‡": r"$^\ddagger$", "é": r"\'e"}
    | {"↓": r"$\downarrow$", "°": r"$^\circ$", "×": r"$\times$", "–": "--"}
)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _markdown_sheet(sheet: Sheet) -> Iterator[str]:
    yield f"## {sheet.title}\n"
    yield f"| Method | {' | '.join(sheet.headings)} |"
    yield "|---|" + "--:|" * len(sheet.headings)
    for name, cells in sheet.rows:
        figures = (f"{cell.value} {cell.interval}".strip() for cell in cells)
        yield f"| {_markdown_text(name)} | {' | '.join(figures)} |"
    yield ""


def markdown(results: Json) -> str:
    lines = [line for sheet in sheets(results) for line in _markdown_sheet(sheet)]
    return "\n".join([*lines, *(f"- {_markdown_text(note)}" for note in notes(results)), ""])


def _latex_line(texts: Iterable[str], size: str = "") -> str:
    return " & ".join(size + text.translate(_LATEX) if text else "" for text in texts) + r" \\"


def _latex_rows(name: str, cells: Sequence[Cell]) -> Iterator[str]:
    yield _latex_line([name, *(cell.value for cell in cells)])
    if any(cell.interval for cell in cells):
        yield _latex_line(["", *(cell.interval for cell in cells)], r"\tiny ")


def _latex_sheet(sheet: Sheet, caption: str) -> Iterator[str]:
    yield from (r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}")
    yield rf"\caption{{{' '.join(caption.split()).translate(_LATEX)}}}"
    yield from (rf"\begin{{tabular}}{{l{'c' * len(sheet.headings)}}}", r"\toprule")
    yield from (_latex_line(["Method", *sheet.headings]), r"\midrule")
    for name, cells in sheet.rows:
        yield from _latex_rows(name, cells)
    yield from (r"\bottomrule", r"\end{tabular}", r"\end{table*}", "")


def latex(results: Json) -> str:
    first, *others = sheets(results)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *_latex_sheet(first, " ".join([f"{first.title}.", *notes(results)])),
    ]
    return "\n".join([*lines, *(line for sheet in others for line in _latex_sheet(sheet, f"{sheet.title}."))])


def _csv(lines: Iterable[Sequence[object]]) -> str:
    """A spreadsheet would run text that starts like a formula."""
    file = io.StringIO()
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in line]
        for line in lines
    )
    return file.getvalue()


def _table_lines(results: Json) -> Iterator[tuple[str, str, str, Json]]:
    rows = all_rows(results)
    yield from ((name, "", "all", row["metrics"]) for name, row in rows.items())
    for name, row in rows.items():
        yield from ((name, "", half, metrics) for half, metrics in row["by_half"].items())
        yield from (
            (name, "", kind, {"action_following": found}) for kind, found in row["by_category"].items()
        )
    yield from ((pair["first"], pair["second"], "all", pair["metrics"]) for pair in results["differences"])


def table_csv(results: Json) -> str:
    """The values first, in the order of Table 1, then their intervals and backends."""
    columns = [(metric, key) for key in _FIGURE_COLUMNS for metric in metrics_in(results)]
    header = ["method", "minus", "subset", *(metric + _FIGURE_COLUMNS[key] for metric, key in columns)]
    lines = [
        [
            *names,
            *((metrics.get(m) or {}).get(key) for m, key in columns),
            results["manifest"]["hash"],
            FORMAT,
        ]
        for *names, metrics in _table_lines(results)
    ]
    return _csv([[*header, "manifest_hash", "format"], *lines])


def segments_csv(scores: Json) -> str:
    """A form for people's verdicts. It leaves out the judge's, which would sway them."""
    header = ["model", "clip_id", "segment", "first_frame", "last_frame", "action", "category", "verdict"]
    lines = [
        [
            name,
            clip["clip_id"],
            place,
            *(s[key] for key in ("first_index", "last_index", "name", "category")),
            "",
        ]
        for name in scores["rows"]
        for clip in scores["clips"]
        for place, s in enumerate(clip["segments"])
    ]
    return _csv([header, *lines])
