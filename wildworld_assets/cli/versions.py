"""`wildworld freeze` and `wildworld diff`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from wildworld_assets.cli.options import AsJson, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout

app = typer.Typer()
Name = Annotated[str, typer.Argument(metavar="NAME", help="A version's name, such as v1.")]
_IDS_SHOWN = 5


@app.command()
def freeze(name: Name, out: Out, as_json: AsJson = False, plugin: Plugins = None) -> None:
    """Name the dataset as it is now. No video is copied, and the name never means anything else."""
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.defs.runner import run_freeze
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.versions.frozen import VERSIONS, manifest_key
    from wildworld_assets.wording import counted, duration

    manifest_key(name)
    with terminal_command(asks_models=False) as command:
        project = reopen_project(out, command=command)
        manifest = run_freeze(project, name)
    totals, card = manifest["totals"], project.out.store.uri(f"{VERSIONS}/{name}/README.md")
    if as_json:
        print_json(
            {
                "name": name,
                "hash": manifest["hash"],
                "totals": totals,
                "card": card,
                "warnings": command.observer.warnings,
            }
        )
    else:
        size = f"{counted(totals['samples'], 'sample')} from {counted(totals['sessions'], 'session')}"
        size += f", {duration(totals['seconds'])}"
        stdout.print(plain(f"{name} is {manifest['hash']}\n{size}. Its card is {card}"), soft_wrap=True)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    from wildworld_assets.wording import change_in_words, counted, some_of

    for kind in ("added", "removed", "changed"):
        by_reason = defaultdict(list)
        for sample_id in report[kind]:
            by_reason[report["why"][sample_id]].append(sample_id)
        if by_reason:
            yield f"{kind.capitalize()}: {counted(len(report[kind]), 'sample')}"
        yield from (f"  {some_of(ids, _IDS_SHOWN)}: {why}" for why, ids in by_reason.items())
    for heading, changes in (("Moved between splits:", report["splits"]), ("Settings:", report["settings"])):
        if changes:
            yield heading
        yield from (f"  {change_in_words(key, *values)}" for key, values in changes.items())


@app.command()
def diff(
    name: Name,
    out: Out,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="Default: the dataset as it is now.")
    ] = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Say which samples came, went and changed since a version, and why. Writes nothing."""
    from wildworld_assets.engine.output import Output
    from wildworld_assets.storage import open_store
    from wildworld_assets.versions.diff import compare, current_state, frozen_state

    output = Output(open_store(out))
    report = compare(
        frozen_state(output, name), current_state(output) if other is None else frozen_state(output, other)
    )
    if as_json:
        print_json(report)
    else:
        stdout.print(plain("\n".join(_lines(report)) or "No difference."), soft_wrap=True)
