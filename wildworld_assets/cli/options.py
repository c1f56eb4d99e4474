"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Captures = Annotated[
    str | None,
    typer.Argument(
        metavar="[CAPTURES]",
        help="A folder or s3://bucket/prefix with a folder per session. Default: that of OUT's last run.",
    ),
]
Out = Annotated[
    str, typer.Option("--out", metavar="OUT", help="The dataset: a folder or s3://bucket/prefix.")
]
ThresholdsOrLast = Annotated[
    Path | None,
    typer.Option(
        "--thresholds",
        metavar="FILE",
        help="A YAML file of the thresholds to change, or `defaults`. Default: those of OUT's last run.",
    ),
]
ThresholdsFile = Annotated[
    Path | None, typer.Option("--thresholds", metavar="FILE", help="A YAML file of the thresholds to change.")
]
Jobs = Annotated[int | None, typer.Option("--jobs", min=1, metavar="N", help="Cores to use. Default: all.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
MaxCalls = Annotated[
    int | None,
    typer.Option(
        "--max-calls", min=0, metavar="N", help="Stop asking models after N calls. The next run goes on."
    ),
]


def _load(entries: list[str] | None) -> None:
    from wildworld_assets.plugins import ask_for, loaded

    ask_for(entries or ())
    loaded()


Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin", metavar="FILE_OR_MODULE", callback=_load, help="Load your own code. May be repeated."
    ),
]

DescribeFile = Annotated[
    Path | None,
    typer.Option(
        "--describe",
        metavar="FILE",
        help="A captures.json from elsewhere, for captures that cannot be written to.",
    ),
]
