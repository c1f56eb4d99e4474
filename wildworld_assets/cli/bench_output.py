"""What `wildworld bench` shows in a terminal."""

import re
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from wildworld_assets.cli.progress import ProgressBars
from wildworld_assets.cli.terminal import plain, say_error, stderr, stdout
from wildworld_assets.wildbench.metrics.catalog import (
    CONTROL,
    FRECHET,
    FROZEN_FRAME,
    PERCEPTUAL,
    ROTATION,
    MetricColumn,
    metrics_in,
)
from wildworld_assets.wildbench.results import Json
from wildworld_assets.wildbench.tables import (
    NOT_AVAILABLE,
    OTHER_PROTOCOL_MARK,
    all_rows,
    is_unlike_the_papers,
    marks_of,
    notes,
)
from wildworld_assets.wording import counted

_PROBLEMS_SHOWN = 20
_INITIALS = {
    "action_following": "AF",
    "state_alignment": "SA",
    PERCEPTUAL: "PD",
    FRECHET: "FD",
    CONTROL: "CT",
}
_LEGEND = (
    "MS motion smoothness, DD dynamic degree, AQ aesthetic quality, IQ image quality, ATE and RPE the camera's "
    "absolute and relative error, AF Action Following, SA State Alignment, CT control (the PSNR that a clip's own "
    "conditions give over another's), PD perceptual distance, FD Fréchet distance. ↓ Lower is better."
)


class ClipProgress(ProgressBars):
    """A bar per asset, and none for sessions."""

    def __init__(self) -> None:
        super().__init__()
        self._bars.update(self._sessions, visible=False)


def print_problems(results: Json) -> None:
    """Prints each row's failed clips in results.json to standard error."""
    for name, row in all_rows(results).items():
        for problem in row["problems"][:_PROBLEMS_SHOWN]:
            stderr.print(
                plain(f"{name}, {problem['clip_id']}: {problem['problem']}", "yellow"), soft_wrap=True
            )
        if (more := len(row["problems"]) - _PROBLEMS_SHOWN) > 0:
            stderr.print(plain(f"{name}: results.json names {counted(more, 'more failure')}.", "yellow"))
    if outage := results["judge_outage"]:
        say_error(f"Action Following is unfinished: {outage}. Run again: the verdicts so far are kept.")


def _short(metric: MetricColumn, score: Json | None) -> str:
    if score is None:
        return NOT_AVAILABLE
    digits = (
        1 if (metric.unit in ("percent", "dB") and metric.name != CONTROL) or abs(score["value"]) >= 10 else 2
    )
    return re.sub(r"(?<=\d{3})\.\d", "", f"{score['value']:z.{digits}f}")


def _column(metric: MetricColumn, results: Json) -> list[str]:
    """Its heading, its marks, and each row's score."""
    scores = [row["metrics"][metric.name] for row in all_rows(results).values()]
    dagger = OTHER_PROTOCOL_MARK if any(is_unlike_the_papers(metric, score) for score in scores) else ""
    cells = [_INITIALS.get(metric.name, metric.heading), marks_of(metric, results) + dagger]
    cells += [_short(metric, score) for score in scores]
    return [cell.rjust(max(map(len, cells))) for cell in cells]


def _is_shown(metric: MetricColumn, results: Json) -> bool:
    if metric.name == CONTROL:
        return any(row["metrics"][CONTROL] for row in results["models"].values())
    return metric not in ROTATION


def _table(results: Json) -> Iterator[str]:
    """A name that leaves no room for its scores gets a line of its own."""
    columns = [
        _column(metric, results) for metric in metrics_in(results).values() if _is_shown(metric, results)
    ]
    names = ["Method", "", *all_rows(results)]
    longest, rows = max(map(cell_len, names)), list(zip(*columns, strict=True))
    gap = "  " if longest + len("  ".join(["", *rows[0]])) <= stdout.width else " "
    room = min(longest, max(len(FROZEN_FRAME), stdout.width - len(gap.join(["", *rows[0]]))))
    for name, cells in zip(names, rows, strict=True):
        label = f"{name}\n{' ' * room}" if cell_len(name) > room else set_cell_size(name, room)
        yield gap.join([label, *cells]).rstrip()


def print_results(results: Json, page: str) -> None:
    """Prints results.json as a table that fits the terminal, then the address `page`."""
    for line in _table(results):
        stdout.print(plain(line), soft_wrap=True)
    for note in ("", _LEGEND, *notes(results, brief=True)):
        stdout.print(plain(note))
    stdout.print(
        plain(f"\nIntervals, curves and clips, beside table.md, .csv, .tex and results.json:\n{page}"),
        soft_wrap=True,
    )
