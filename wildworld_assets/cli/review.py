"""Commands for looking into captures and the dataset."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from wildworld_assets.cli.options import AsJson, DescribeFile, Jobs, Out, Plugins, ThresholdsFile
from wildworld_assets.cli.terminal import plain, print_json, stderr, stdout
from wildworld_assets.errors import UsageError

app = typer.Typer()

_LEVEL_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


@app.command()
def inspect(
    session_dir: Annotated[
        str,
        typer.Argument(metavar="SESSION_DIR", help="One session's folder or file, or a root, for its first."),
    ],
    thresholds: ThresholdsFile = None,
    as_json: AsJson = False,
    describe: DescribeFile = None,
    plugin: Plugins = None,
) -> None:
    """Say within seconds whether a rig is right, from a few stretches of one capture. Writes nothing."""
    from wildworld_assets.config.thresholds import load_thresholds
    from wildworld_assets.preflight.inspection import preflight
    from wildworld_assets.preflight.locating import capture_of_path

    location = session_dir.rstrip("/") if "://" in session_dir else str(Path(session_dir).resolve())
    capture = capture_of_path(location, describe)
    if capture.is_waiting:
        raise UsageError(
            f"{session_dir} is waiting for {capture.waiting_for}. Give one finished session, with its session.json."
        )
    findings = preflight(capture, load_thresholds(thresholds))
    is_sound = all(finding.level != "error" for finding in findings)
    if as_json:
        print_json({"session": capture.name, "sound": is_sound, "findings": list(map(asdict, findings))})
    else:
        table = Table(box=None, show_header=False)
        for finding in findings:
            words = plain(finding.message).append(
                plain(f"\n{finding.remedy}" if finding.remedy else "", "bold")
            )
            table.add_row(plain(finding.level, _LEVEL_STYLES[finding.level]), finding.topic, words)
        stdout.print(table)
    raise typer.Exit(int(not is_sound))


@app.command()
def init(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="Recordings, side by side or a folder each.")
    ],
) -> None:
    """Print a captures.json to start from, and say what was guessed. Exits with 1 if something is left to you."""
    from wildworld_assets.preflight.init import guess_description
    from wildworld_assets.storage import open_store

    draft = guess_description(open_store(folder))
    print_json(draft.description)
    notes = draft.notes
    for title, lines in (
        ("Guessed", notes.guesses),
        ("Check", notes.questions),
        ("Settle first", notes.faults),
    ):
        for line in [f"{title}:", *(f"  {line}" for line in lines)] if lines else ():
            stderr.print(plain(line), soft_wrap=True)
    stderr.print(
        plain("Save it as captures.json in that folder, and try `wildworld inspect`."), soft_wrap=True
    )
    raise typer.Exit(int(bool(notes.faults)))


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
    from wildworld_assets.cli.what_if import candidates_for, print_hours
    from wildworld_assets.curation.what_if import hours_under, with_defects
    from wildworld_assets.pipeline import reopen_project

    with terminal_command() as command:
        project = reopen_project(out, jobs=jobs, command=command)
        cases = [("today", project.thresholds)] + [
            (label, with_defects(candidate, on_defect))
            for one_sweep in ([sweep] if isinstance(sweep, str) else sweep or [""])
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


@app.command("fit-depth")
def fit_depth(out: Out, jobs: Jobs = None, as_json: AsJson = False, plugin: Plugins = None) -> None:
    """Fit each session's world units per depth code from its joints, for the loader to apply."""
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.cli.summary import print_problems
    from wildworld_assets.defs.runner import run_graph
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.tables.curation import DEPTH_SCALES

    with terminal_command(asks_models=False) as command:
        project = reopen_project(out, jobs=jobs, command=command)
        outcomes = run_graph(project, on_request=[DEPTH_SCALES.name])
    print_problems(outcomes)
    fitted = [name for name, outcome in outcomes.items() if outcome.status == "ok"]
    fits = {name: project.out.read(DEPTH_SCALES, name).drop("session").row(0, named=True) for name in fitted}
    if as_json:
        print_json({"sessions": fits})
    else:
        table = Table("session", "units per code", "", box=box.SIMPLE_HEAD)
        for name, fit in fits.items():
            scale = f"{fit['scale']:.4g} ± {fit['relative_error']:.1%}" if fit["scale"] else ""
            table.add_row(plain(name), scale, fit["verdict"])
        stdout.print(table)
    raise typer.Exit(int(any(outcome.status == "failed" for outcome in outcomes.values())))


@app.command()
def preview(
    sample_id: Annotated[str, typer.Argument(metavar="SAMPLE_ID", help="A kept or rejected sample.")],
    out: Out,
    to: Annotated[Path, typer.Option(metavar="FILE", help="The video to write.")] = Path("preview.mp4"),
    start: Annotated[float, typer.Option(min=0, metavar="S", help="Seconds into the sample.")] = 0,
    seconds: Annotated[float, typer.Option(min=0.1, metavar="S", help="At most this long.")] = 30,
    plugin: Plugins = None,
) -> None:
    """Render a sample with its skeletons, depth, action and caption drawn on."""
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.engine.command import Command
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.viewer.preview import write_preview

    frames = write_preview(
        reopen_project(out, command=Command(ProgressBars())), sample_id, to, start_s=start, seconds=seconds
    )
    stdout.print(plain(f"Wrote {frames:,} frames to {to}"), soft_wrap=True)
