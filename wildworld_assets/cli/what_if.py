"""`wildworld what-if`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table

from wildworld_assets.cli.options import AsJson, Jobs, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout
from wildworld_assets.errors import UsageError

if TYPE_CHECKING:
    from wildworld_assets.config.thresholds import Thresholds

app = typer.Typer()


def candidates_for(
    today: "Thresholds", file: Path | None, sweep: str | None
) -> list[tuple[str, "Thresholds"]]:
    """Each set of thresholds to try, with its label.

    A sweep varies the file's values if there is one, and else today's.
    """
    from wildworld_assets.config.thresholds import load_thresholds, resolve_thresholds

    base = load_thresholds(file) if file else today
    if base.released != today.released:
        raise UsageError("what-if cannot try `released` settings, since they change what is measured.")
    if not sweep:
        return [(file.name if file else "the same", base)]
    key, _, values = sweep.partition("=")
    current = base.model_dump(mode="json")
    section, _, name = key.strip().rpartition(".")
    section = section or ("alignment" if name in current["alignment"] else "filters")
    if not (values and (section in ("alignment", "filters") or re.fullmatch(r"rules\.\w+", section))):
        raise UsageError(
            "--sweep takes a key of alignment, filters or a rule, and values: filters.min_luma=5,10,20"
        )
    candidates = []
    for value in map(str.strip, values.split(",")):
        settings = current
        for part in section.split("."):
            settings = settings.setdefault(part, {})
        settings[name] = value
        candidates.append((f"{name}={value}", resolve_thresholds(current, source="--sweep")))
    return candidates


def print_hours(rows: list[dict[str, Any]]) -> None:
    """Prints a table of the time kept and lost under each case. The first row is today's."""
    total = sum(rows[0]["hours"].values())
    unit, per_hour = ("hours", 1) if total >= 1 else ("seconds", 3600)
    shown = [
        outcome
        for outcome in rows[0]["hours"]
        if outcome == "kept" or any(row["hours"][outcome] for row in rows)
    ]
    headings = ["thresholds", "on_defect", *(outcome.replace("_", "\n") for outcome in shown), "share\nkept"]
    lines = [
        [row["thresholds"], row["on_defect"]]
        + [f"{row['hours'][outcome] * per_hour:,.{2 if total >= 1 else 1}f}" for outcome in shown]
        + [f"{row['hours']['kept'] / (total or 1):.0%}"]
        for row in rows
    ]
    table = Table(box=box.SIMPLE_HEAD, title=f"Kept and lost, in {unit}", padding=0)
    for column, heading in enumerate(headings):
        # A long line is better than a cut figure.
        width = max(map(len, [*heading.split("\n"), *(line[column] for line in lines)]))
        table.add_column(heading, justify="left" if column < 2 else "right", min_width=width, no_wrap=True)
    for line in lines:
        table.add_row(*map(plain, line), style="bold" if line is lines[0] else "")
    stdout.print(table, crop=False)


@app.command("what-if")
def what_if(
    out: Out,
    thresholds: Annotated[
        Path | None, typer.Option("--thresholds", metavar="FILE", help="A candidate thresholds file.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...",
            help="Values to try, such as filters.min_luma=5,10,20. Several are tried one by one.",
        ),
    ] = None,
    as_json: AsJson = False,
    jobs: Jobs = None,
    plugin: Plugins = None,
) -> None:
    """Show the hours that other thresholds would keep and lose. Opens no video and changes nothing."""
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.curation.what_if import hours_under, with_defects
    from wildworld_assets.pipeline import reopen_project

    with terminal_command() as command:
        project = reopen_project(out, jobs=jobs, command=command)
        cases = [("today", project.thresholds)] + [
            (label, with_defects(candidate, on_defect))
            for one_sweep in sweep or [""]
            for label, candidate in candidates_for(project.thresholds, thresholds, one_sweep)
            for on_defect in ("discard", "trim")
        ]
        hours = hours_under(project, [candidate for _, candidate in cases])
    rows = [
        {"thresholds": label, "on_defect": candidate.filters.on_defect, "hours": found}
        for (label, candidate), found in zip(cases, hours, strict=True)
    ]
    if as_json:
        print_json({"cases": rows})
    else:
        print_hours(rows)
