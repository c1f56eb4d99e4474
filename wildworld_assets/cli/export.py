"""Commands that write the dataset out for training."""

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


Frames = Annotated[int | None, typer.Option(metavar="N", help="Frames in a clip. Default: 81.")]
Rate = Annotated[float | None, typer.Option(metavar="RATE", help="Its frame rate. Default: 16.")]
ClipSize = Annotated[str | None, typer.Option(metavar="HEIGHTxWIDTH", help="Default: 544x960.")]
Stride = Annotated[
    int | None, typer.Option(metavar="N", help="A sample's frames between two starts. Default: no overlap.")
]
Version = Annotated[
    str | None,
    typer.Option("--dataset", metavar="NAME", help="A frozen version. It goes to OUT/versions/NAME."),
]
Where = Annotated[
    str | None,
    typer.Option(metavar="CONDITION", help='In SQL, on the columns of windows.table: "motion > 0.5".'),
]
Captions = Annotated[
    bool, typer.Option("--captions", help="First ask the model server for missing captions.")
]


def _shape(size: str | None, **others: float | None) -> dict[str, Any]:
    from wildworld_assets.wording import height_and_width

    return others | (
        {} if size is None else dict(zip(("height", "width"), height_and_width(size), strict=True))
    )


@export.command()
def release(
    out: Out,
    jobs: Jobs = None,
    as_json: AsJson = False,
    max_calls: MaxCalls = None,
    plugin: Plugins = None,
    dataset: Version = None,
    where: Where = None,
    captions: Captions = False,
) -> None:
    """Write each kept sample to OUT/release, in the layout of the released dataset."""
    from wildworld_assets.cli.exporting import exporting
    from wildworld_assets.exports.stages import EXPORT_RELEASE
    from wildworld_assets.wording import counted, duration

    with exporting(out, dataset, where, jobs, captions=captions, max_calls=max_calls) as job:
        totals = job.by_stage(EXPORT_RELEASE)
    lines = [
        f"{counted(totals['samples'], 'sample')} ({duration(totals['seconds'])}, {totals['bytes'] / 1e6:,.1f} MB) "
        f"in {job.project.out.store.uri('release')}",
        f"Video frames: {totals['copied_frames']:,} copied, {totals['encoded_frames']:,} encoded again; "
        f"{counted(totals['encoded_in_full'], 'video')} encoded in full",
    ]
    job.finish("release", totals, lines, as_json=as_json)


@export.command()
def clips(
    out: Out,
    frames: Frames = None,
    fps: Rate = None,
    size: ClipSize = None,
    stride: Stride = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
    max_calls: MaxCalls = None,
    plugin: Plugins = None,
    dataset: Version = None,
    where: Where = None,
    captions: Captions = False,
) -> None:
    """Write the training split to OUT/clips, with camera, skeleton and state conditions.

    The defaults are those of the thresholds file's `clips` section.
    """
    from wildworld_assets.cli.exporting import exporting
    from wildworld_assets.exports.stages import EXPORT_CLIPS
    from wildworld_assets.wording import counted

    shape = _shape(size, frames=frames, fps=fps, stride=stride)
    with exporting(
        out, dataset, where, jobs, captions=captions, max_calls=max_calls, clip_settings=shape
    ) as job:
        totals = job.by_stage(EXPORT_CLIPS)
    lines = [
        f"{counted(totals['clips'], 'clip')} in {job.project.out.store.uri('clips')}: "
        f"{totals['with_camera']:,} with a pose file, {totals['with_skeleton']:,} with a skeleton video",
        f"Left out: {counted(totals['short_samples'], 'sample')} too short for a clip, "
        f"{counted(totals['held_out_sessions'], 'held-out session')}",
    ]
    job.finish("clips", totals, lines, as_json=as_json)


@export.command()
def webdataset(
    out: Out,
    frames: Frames = None,
    fps: Rate = None,
    size: ClipSize = None,
    stride: Stride = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the shuffle.")] = 0,
    shard_mb: Annotated[
        float, typer.Option(min=0.001, metavar="MB", help="A shard ends once it is this large.")
    ] = 500,
    jobs: Jobs = None,
    as_json: AsJson = False,
    max_calls: MaxCalls = None,
    plugin: Plugins = None,
    dataset: Version = None,
    where: Where = None,
    captions: Captions = False,
) -> None:
    """Write the training split's clips, shuffled, to OUT/webdataset/train-*.tar."""
    from wildworld_assets.cli.exporting import exporting
    from wildworld_assets.exports.standalone import WEBDATASET, Job
    from wildworld_assets.exports.webdataset import export_webdataset
    from wildworld_assets.wording import counted

    shape = _shape(size, frames=frames, fps=fps, stride=stride)
    with exporting(
        out, dataset, where, jobs, captions=captions, max_calls=max_calls, clip_settings=shape
    ) as job:
        job.update(of_clips=True)
        with job.alone():
            if not len(windows := job.clips()):
                raise UsageError(
                    "no kept sample of the training split is long enough for a clip. "
                    "Lower --frames, or check the splits."
                )
            work = Job.of(job.project, job.dataset, WEBDATASET)
            totals = export_webdataset(
                work, windows, job.project.thresholds.clips, seed=seed, shard_mb=shard_mb
            )
    lines = [
        f"{counted(totals['clips'], 'clip')} in {counted(len(totals['shards']), 'shard')} "
        f"in {work.out.store.uri(WEBDATASET)}",
        f"Left out: the test split, and {counted(windows.too_short, 'sample')} too short for a clip",
    ]
    job.finish(WEBDATASET, totals, lines, as_json=as_json)


@export.command()
def lerobot(
    out: Out,
    fps: Annotated[
        float | None, typer.Option(metavar="RATE", help="Default: the captures' commonest.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="HEIGHTxWIDTH", help="Default: likewise.")] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
    max_calls: MaxCalls = None,
    plugin: Plugins = None,
    dataset: Version = None,
    where: Where = None,
    captions: Captions = False,
) -> None:
    """Write each kept sample to OUT/lerobot, as an episode of a LeRobot v3.0 dataset."""
    from wildworld_assets.cli.exporting import exporting
    from wildworld_assets.exports.lerobot import export_lerobot
    from wildworld_assets.exports.standalone import LEROBOT, Job
    from wildworld_assets.wording import counted

    shape = _shape(size, fps=fps)
    with exporting(
        out, dataset, where, jobs, captions=captions, max_calls=max_calls, clip_settings=shape
    ) as job:
        job.update(of_clips=False)
        with job.alone():
            work = Job.of(job.project, job.samples(), LEROBOT)
            totals = export_lerobot(work, fps=fps, size=(shape["height"], shape["width"]) if size else None)
    lines = [
        f"{counted(totals['episodes'], 'episode')} ({totals['held_out']:,} of them held out, at the end) and "
        f"{counted(totals['frames'], 'frame')} in {work.out.store.uri(LEROBOT)}",
        f"At {totals['fps']:g} fps and {totals['size'][0]}x{totals['size'][1]}, to which "
        f"{counted(totals['converted'], 'sample')} had to be brought",
    ]
    job.finish(LEROBOT, totals, lines, as_json=as_json)


@export.command(_BY_PLUGIN, hidden=True)
def by_plugin(
    context: typer.Context,
    out: Out,
    as_json: AsJson = False,
    plugin: Plugins = None,
    dataset: Version = None,
    where: Where = None,
) -> None:
    """Write the dataset as it is to OUT/<name>, with a plug-in's exporter."""
    from wildworld_assets.cli.exporting import exporting
    from wildworld_assets.exports.publishing import publish
    from wildworld_assets.plugins import Exporter, plugins_of
    from wildworld_assets.wording import counted, listed

    exporters = {exporter.name: exporter for exporter in plugins_of(Exporter)}
    if (name := str(context.info_name)) not in exporters:
        known = listed(["release", "clips", "webdataset", "lerobot", *exporters])
        raise UsageError(f"there is no export {name}, only {known}. Load a plug-in's with --plugin.")
    with exporting(out, dataset, where) as job:
        output = job.project.out
        files = publish(output, exporters[name], job.samples())["files"]
    report = {"folder": output.store.uri(name), "files": files, "removed": output.store.guard.removed}
    if as_json:
        print_json(report)
    else:
        stdout.print(plain(f"{counted(len(files), 'file')} in {report['folder']}"), soft_wrap=True)
