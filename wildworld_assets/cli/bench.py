"""`wildworld bench`."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wildworld_assets.cli.options import AsJson, Jobs, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout

if TYPE_CHECKING:
    from wildworld_assets.defs.runner import Runner
    from wildworld_assets.engine.project import Project
    from wildworld_assets.wildbench.inputs import ClipSet

app = typer.Typer()
bench = typer.Typer(help="WildBench: write a model's inputs, and score its videos.", no_args_is_help=True)
app.add_typer(bench, name="bench")

Size = Annotated[
    str, typer.Option(metavar="HxW", help="The clips' size. Default: that of the last time, or 544x960.")
]


class TrajectoryFit(StrEnum):
    FIRST_FRAME = "first_frame"
    RIGID = "rigid"
    SIMILARITY = "similarity"


def _named(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=f"NAME={metavar}", help=help_text)


@contextmanager
def open_with_progress(out: str, jobs: int | None) -> Iterator["Project"]:
    """Opens the project of `out`'s last run, with a progress bar for each asset."""
    from wildworld_assets.cli.bench_output import ClipProgress
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.pipeline import reopen_project

    with terminal_command(ClipProgress()) as command:
        yield reopen_project(out, jobs=jobs, command=command)


def prepare_inputs(runner: "Runner", project: "Project", size: str = "") -> None:
    """Brings OUT/bench_inputs up to date, at `size` or else at the last one."""
    from wildworld_assets.defs.assets.wildbench import PREPARE_BENCH, inputs_config
    from wildworld_assets.wildbench.inputs import current_manifest

    # The asset takes a manifest with no clip as nothing to do. A command says how to get some.
    current_manifest(project.out)
    runner.execute(runner.job(PREPARE_BENCH.name), inputs_config(project.thresholds.model_dump_json(), size))


def _write_inputs(out: str, size: str, jobs: int | None, as_json: bool, name: str | None = None) -> None:
    from wildworld_assets.defs.runner import open_runner
    from wildworld_assets.wildbench import inputs as bench_inputs
    from wildworld_assets.wildbench.request import parse_size

    parse_size(size)
    with open_with_progress(out, jobs) as project, open_runner(project) as runner:
        prepare_inputs(runner, project, size)
        clips = bench_inputs.freeze(project.out, name) if name else bench_inputs.open_clips(project.out)
    _describe(clips, as_json)


def _describe(clips: "ClipSet", as_json: bool) -> None:
    from wildworld_assets.wording import counted

    folder, manifest_hash, (height, width) = clips.store.uri(clips.folder), clips.manifest["hash"], clips.size
    if as_json:
        clip_ids = [clip["clip_id"] for clip in clips.clips]
        print_json({"folder": folder, "manifest_hash": manifest_hash, "size": clips.size, "clips": clip_ids})
    else:
        count = counted(len(clips.clips), "clip")
        stdout.print(
            plain(f"{folder} holds {count} at {height}×{width}: manifest {manifest_hash}."), soft_wrap=True
        )


@bench.command()
def inputs(
    out: Out, size: Size = "", jobs: Jobs = None, as_json: AsJson = False, plugin: Plugins = None
) -> None:
    """Write what a model needs for each clip of the manifest, and the true video, to OUT/bench_inputs."""
    _write_inputs(out, size, jobs, as_json)


@bench.command()
def freeze(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    out: Out,
    size: Size = "",
    jobs: Jobs = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Keep the manifest and its inputs in OUT/bench_frozen/NAME, where no later run changes them."""
    from wildworld_assets.wildbench.inputs import check_name

    check_name(name)
    _write_inputs(out, size, jobs, as_json, name)


@bench.command()
def average_frame(
    out: Out,
    manifest: Annotated[str, typer.Option(metavar="NAME", help="For a frozen manifest's clips.")] = "",
    plugin: Plugins = None,
) -> None:
    """Write videos of the mean training frame to OUT/generated/average_frame: what a mere blur scores."""
    from wildworld_assets.defs.runner import open_runner
    from wildworld_assets.wildbench.average_frame import write_average_frame
    from wildworld_assets.wildbench.inputs import open_clips
    from wildworld_assets.wording import counted

    with open_with_progress(out, None) as project:
        if not manifest:
            with open_runner(project) as runner:
                prepare_inputs(runner, project)
        clips = open_clips(project.out, manifest)
        folder = write_average_frame(project, clips)
    stdout.print(plain(f"{folder} holds {counted(len(clips.clips), 'video')}."), soft_wrap=True)


@bench.command()
def score(
    out: Out,
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME=DIR...",
            help="A model, and its folder of <clip_id>.mp4. Models that were scored before stay in the table.",
        ),
    ] = None,
    manifest: Annotated[str, typer.Option(metavar="NAME", help="Score on a frozen manifest.")] = "",
    poses: Annotated[list[str] | None, _named("DIR", "ViPE's output folder for a row.")] = None,
    tracks: Annotated[list[str] | None, _named("DIR", "A point tracker's <clip_id>.npz for a row.")] = None,
    vbench: Annotated[list[str] | None, _named("FILE", "VBench's *_eval_results.json for a row.")] = None,
    verdicts: Annotated[str, typer.Option(metavar="FILE", help="People's verdicts, as CSV.")] = "",
    alignment: Annotated[
        TrajectoryFit, typer.Option(help="How an estimated trajectory is fitted to the true one.")
    ] = TrajectoryFit.FIRST_FRAME,
    jobs: Jobs = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Score models' videos, beside the true video and a frozen frame, and write OUT/bench_results."""
    from wildworld_assets.cli.bench_output import print_problems, print_results
    from wildworld_assets.defs.assets.wildbench import SCORE_BENCH, scores_config
    from wildworld_assets.defs.runner import open_runner
    from wildworld_assets.model.generated import find_leak
    from wildworld_assets.wildbench.inputs import current_manifest, open_clips
    from wildworld_assets.wildbench.page import PAGE_KEY, RESULTS_KEY
    from wildworld_assets.wildbench.request import parse_entries
    from wildworld_assets.wildbench.scoring import ScoringRequest, plan_scoring
    from wildworld_assets.wildbench.stored_scores import earlier_scores

    paths = {"models": models or [], "poses": poses or [], "tracks": tracks or [], "vbench": vbench or []}
    request = ScoringRequest(parse_entries(**paths), verdicts_file=verdicts)
    settings = {**paths, "verdicts": verdicts, "manifest": manifest, "alignment": alignment.value}
    with open_with_progress(out, jobs) as project:
        chosen = open_clips(project.out, manifest).manifest if manifest else current_manifest(project.out)
        earlier = earlier_scores(project.out, manifest or None) or {}
        plan_scoring(request, chosen["clips"], partial(find_leak, project.out), earlier.get("rows", ()))
        with open_runner(project) as runner:
            if not manifest:
                prepare_inputs(runner, project)
            runner.execute(
                runner.job(SCORE_BENCH.name), scores_config(project.thresholds.model_dump_json(), settings)
            )
            results = project.out.read_document(RESULTS_KEY) or {}
    print_problems(results)
    if as_json:
        print_json(results)
    else:
        print_results(results, project.out.store.uri(PAGE_KEY))
    raise typer.Exit(1 if results["judge_outage"] else 0)


@bench.command()
def forget(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    out: Out,
    manifest: Annotated[str, typer.Option(metavar="NAME", help="From a frozen manifest's table.")] = "",
    plugin: Plugins = None,
) -> None:
    """Remove models from the benchmark's results. Their own videos are not touched."""
    from wildworld_assets.defs.assets.wildbench import SCORE_BENCH, scores_config
    from wildworld_assets.defs.runner import open_runner
    from wildworld_assets.wildbench import stored_scores
    from wildworld_assets.wording import listed

    with open_with_progress(out, None) as project, open_runner(project) as runner:
        stored_scores.forget(project.out, manifest or None, names)
        runner.execute(runner.job(SCORE_BENCH.name), scores_config(project.thresholds.model_dump_json(), {}))
    stdout.print(plain(f"The results no longer hold {listed(names)}."), soft_wrap=True)
