"""`wildworld inspect` and `wildworld init`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from wildworld_assets.cli.options import AsJson, DescribeFile, Plugins, ThresholdsFile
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
