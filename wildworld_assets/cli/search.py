"""`wildworld search`."""

from typing import Annotated

import typer
from rich import box
from rich.table import Table

from wildworld_assets.cli.options import AsJson, Jobs, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stderr, stdout
from wildworld_assets.config.extras import require_extra
from wildworld_assets.errors import UsageError

app = typer.Typer()


def _embed_what_is_missing(out: str, jobs: int | None) -> None:
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.engine.planning import is_current, snapshot_of
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.search.stages import EMBED_FRAMES, chosen_model
    from wildworld_assets.sources.finding import list_captures
    from wildworld_assets.tables.curation import FILTERED_SAMPLES

    with terminal_command(asks_models=False) as command:
        project = reopen_project(out, jobs=jobs, command=command)
        if chosen_model(project) is None:
            raise UsageError("WILDWORLD_SEARCH_MODEL is off. Unset it, or name a model.")
        now, captures = snapshot_of(project)[0], list_captures(project.captures)
        names = now.out.sessions(FILTERED_SAMPLES)
        if all(name in captures and is_current(now.session(captures[name]), EMBED_FRAMES) for name in names):
            return
        from wildworld_assets.cli.summary import print_problems
        from wildworld_assets.defs.runner import run_graph

        command.observer.note("Embedding a frame of each second. If you stop this, the next search goes on.")
        outcomes = run_graph(project, on_request=[EMBED_FRAMES.name], captures=captures)
    print_problems({name: outcome for name, outcome in outcomes.items() if outcome.error})


@app.command()
def search(
    out: Out,
    words: Annotated[str, typer.Argument(metavar="[WORDS]", help='Such as "a dark corridor".')] = "",
    like: Annotated[
        str | None, typer.Option(metavar="SESSION:TICK", help="Search with this moment, in place of words.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 10,
    jobs: Jobs = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """List the moments that look most like the words, or like another moment."""
    require_extra("search")
    if not (words.strip() or like):
        raise UsageError("there is nothing to search for. Give WORDS, or --like SESSION:TICK.")
    if words.strip() and like:
        stderr.print("--like is given, so the words are not used.")
    from wildworld_assets.engine.output import Output
    from wildworld_assets.search.index import open_index
    from wildworld_assets.storage import open_store

    _embed_what_is_missing(out, jobs)
    index = open_index(Output(open_store(out)))
    moments = index.best(index.scores(words, like), top)
    if as_json:
        print_json({"moments": moments.to_dicts()})
        return
    table = Table("moment", "sample", "score", box=box.SIMPLE_HEAD)
    for session, tick, sample_id, score in moments.iter_rows():
        table.add_row(plain(f"{session}:{tick}"), plain(sample_id), f"{score:.3f}")
    stdout.print(table)
