"""Commands that write the dataset out for training."""

from dataclasses import asdict, replace
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from wildworld_assets.cli.options import AsJson, Jobs, MaxCalls, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout
from wildworld_assets.errors import UsageError

app = typer.Typer()


class _Exports(TyperGroup):
    """Any other name may be a plug-in's exporter, which is not loaded until the options have been read."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return super().get_command(ctx, cmd_name) or super().get_command(ctx, _BY_PLUGIN)


_BY_PLUGIN = "by-plugin"
export = typer.Typer(
    cls=_Exports,
    help="Write the kept samples out for training. A plug-in may add more ways.",
    no_args_is_help=True,
)
app.add_typer(export, name="export")


def _export(
    asset: str, out: str, jobs: int | None, max_calls: int | None, clip_settings: dict[str, Any]
) -> dict[str, Any]:
    """Brings the dataset and one export up to date. `clip_settings` hold for this command alone."""
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.cli.summary import print_problems
    from wildworld_assets.defs.runner import run_export
    from wildworld_assets.engine.project import reopen_project
    from wildworld_assets.llm import Clients
    from wildworld_assets.thresholds import resolve_thresholds

    with ProgressBars() as bars:
        bars.clients = Clients(max_calls)
        project = reopen_project(out, jobs=jobs, observer=bars)
        settings = project.thresholds.model_dump(mode="json")
        settings["clips"] |= {name: value for name, value in clip_settings.items() if value is not None}
        project = replace(project, thresholds=resolve_thresholds(settings, source="the options"))
        outcomes, index = run_export(project, asset)
    print_problems(outcomes)
    return {
        "folder": project.out.store.uri(index.name),
        "totals": (project.out.read_document(index.key) or {})["totals"],
        "sessions": {name: outcome.as_json() for name, outcome in outcomes.items()},
        "model_usage": asdict(bars.clients.usage),
        "removed": bars.guard.removed,
    }


def _finish(report: dict[str, Any], lines: list[str], *, as_json: bool) -> None:
    from wildworld_assets.cli.summary import usage_line
    from wildworld_assets.llm import Usage

    if (usage := Usage(**report["model_usage"])).calls:
        lines = [*lines, f"Models: {usage_line(usage)}"]
    if as_json:
        print_json(report)
    else:
        stdout.print(plain("\n".join(lines)), soft_wrap=True)
    raise typer.Exit(int(any(session["status"] == "failed" for session in report["sessions"].values())))


@export.command()
def release(
    out: Out, jobs: Jobs = None, as_json: AsJson = False, max_calls: MaxCalls = None, plugin: Plugins = None
) -> None:
    """Write each kept sample to OUT/release, in the layout of the released dataset."""
    from wildworld_assets.wording import counted, duration

    report = _export("release_samples", out, jobs, max_calls, {})
    totals = report["totals"]
    lines = [
        f"{counted(totals['samples'], 'sample')} ({duration(totals['seconds'])}, {totals['bytes'] / 1e6:,.1f} MB) "
        f"in {report['folder']}",
        f"Video frames: {totals['copied_frames']:,} copied, {totals['encoded_frames']:,} encoded again; "
        f"{counted(totals['encoded_in_full'], 'video')} encoded in full",
    ]
    _finish(report, lines, as_json=as_json)


@export.command()
def clips(
    out: Out,
    frames: Annotated[int | None, typer.Option(metavar="N", help="Frames in a clip. Default: 81.")] = None,
    fps: Annotated[float | None, typer.Option(metavar="RATE", help="Its frame rate. Default: 16.")] = None,
    size: Annotated[str | None, typer.Option(metavar="HEIGHTxWIDTH", help="Default: 544x960.")] = None,
    stride: Annotated[
        int | None,
        typer.Option(metavar="N", help="A sample's frames between two starts. Default: no overlap."),
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
    max_calls: MaxCalls = None,
    plugin: Plugins = None,
) -> None:
    """Write the training split to OUT/clips, with camera, skeleton and state conditions.

    The defaults are those of the thresholds file's `clips` section.
    """
    from wildworld_assets.wording import counted, height_and_width

    settings = {
        "frames": frames,
        "fps": fps,
        "stride": stride,
    }
    if size is not None:
        settings["height"], settings["width"] = height_and_width(size)
    report = _export("training_clips", out, jobs, max_calls, settings)
    totals = report["totals"]
    lines = [
        f"{counted(totals['clips'], 'clip')} in {report['folder']}: {totals['with_camera']:,} with a pose file, "
        f"{totals['with_skeleton']:,} with a skeleton video",
        f"Left out: {counted(totals['short_samples'], 'sample')} too short for a clip, "
        f"{counted(totals['held_out_sessions'], 'held-out session')}",
    ]
    _finish(report, lines, as_json=as_json)


@export.command(_BY_PLUGIN, hidden=True)
def by_plugin(context: typer.Context, out: Out, as_json: AsJson = False, plugin: Plugins = None) -> None:
    """Write the dataset as it is to OUT/<name>, with a plug-in's exporter."""
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.dataset.loader import open_dataset
    from wildworld_assets.engine.project import reopen_project
    from wildworld_assets.exports.publishing import publish
    from wildworld_assets.plugins import Exporter, plugins_of
    from wildworld_assets.wording import counted, listed

    exporters = {exporter.name: exporter for exporter in plugins_of(Exporter)}
    if (name := str(context.info_name)) not in exporters:
        known = listed(["release", "clips", *exporters])
        raise UsageError(f"there is no export {name}, only {known}. Load a plug-in's with --plugin.")
    with ProgressBars() as bars:
        output = reopen_project(out, observer=bars).out
        files = publish(output, exporters[name], open_dataset(out))["files"]
    report = {"folder": output.store.uri(name), "files": files, "removed": bars.guard.removed}
    print_json(report) if as_json else stdout.print(
        plain(f"{counted(len(files), 'file')} in {report['folder']}"), soft_wrap=True
    )
