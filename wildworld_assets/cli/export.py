"""Commands that write the dataset out for training."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from wildworld_assets.cli.options import AsJson, Jobs, MaxCalls, Out, Plugins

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

    shape = {name: value for name, value in others.items() if value is not None}
    if size is not None:
        shape["height"], shape["width"] = height_and_width(size)
    return shape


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
    from wildworld_assets.cli.exporting import export_to
    from wildworld_assets.wording import counted, duration

    done = export_to(out, "release", dataset, jobs, captions=captions, max_calls=max_calls, where=where)
    totals = done.totals
    lines = [
        f"{counted(totals['samples'], 'sample')} ({duration(totals['seconds'])}, {totals['bytes'] / 1e6:,.1f} MB) "
        f"in {done.folder}",
        f"Video frames: {totals['copied_frames']:,} copied, {totals['encoded_frames']:,} encoded again; "
        f"{counted(totals['encoded_in_full'], 'video')} encoded in full",
    ]
    done.finish(lines, as_json=as_json)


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
    from wildworld_assets.cli.exporting import export_to
    from wildworld_assets.wording import counted

    shape = _shape(size, frames=frames, fps=fps, stride=stride)
    done = export_to(
        out, "clips", dataset, jobs, captions=captions, max_calls=max_calls, where=where, clips=shape
    )
    totals = done.totals
    lines = [
        f"{counted(totals['clips'], 'clip')} in {done.folder}: "
        f"{totals['with_camera']:,} with a pose file, {totals['with_skeleton']:,} with a skeleton video",
        f"Left out: {counted(totals['short_samples'], 'sample')} too short for a clip, "
        f"{counted(totals['held_out_sessions'], 'held-out session')}",
    ]
    done.finish(lines, as_json=as_json)


@export.command()
def webdataset(
    out: Out,
    frames: Frames = None,
    fps: Rate = None,
    size: ClipSize = None,
    stride: Stride = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the shuffle.")] = 0,
    shard_mb: Annotated[
        float,
        typer.Option(
            min=0.001, metavar="MB", help="A shard ends once it is this large, or sooner to make 64 of them."
        ),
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
    from wildworld_assets.cli.exporting import export_to
    from wildworld_assets.wording import counted

    shape = _shape(size, frames=frames, fps=fps, stride=stride)
    done = export_to(
        out,
        "webdataset",
        dataset,
        jobs,
        captions=captions,
        max_calls=max_calls,
        where=where,
        clips=shape,
        seed=seed,
        shard_mb=shard_mb,
    )
    totals = done.totals
    lines = [
        f"{counted(totals['clips'], 'clip')} in {counted(len(totals['shards']), 'shard')} in {done.folder}",
        f"Left out: the test split, and {counted(totals['short_samples'], 'sample')} too short for a clip",
    ]
    done.finish(lines, as_json=as_json)


@export.command()
def lerobot(
    out: Out,
    fps: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="A whole number. Default: the nearest to the captures' commonest."),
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
    """Write each kept sample as a LeRobot v3.0 episode: to OUT/lerobot or, if held out, to OUT/lerobot_test."""
    from wildworld_assets.cli.exporting import export_to
    from wildworld_assets.wording import counted

    shape = _shape(size, fps=fps)
    done = export_to(
        out, "lerobot", dataset, jobs, captions=captions, max_calls=max_calls, where=where, clips=shape
    )
    totals = done.totals
    lines = [
        f"{counted(totals['episodes'] - totals['held_out'], 'training episode')} in {done.folder}, and "
        f"{totals['held_out']:,} held out in {done.folder}_test: {counted(totals['frames'], 'frame')} in all",
        f"At {totals['fps']:g} fps and {totals['size'][0]}x{totals['size'][1]}, to which "
        f"{counted(totals['converted'], 'sample')} had to be brought",
    ]
    done.finish(lines, as_json=as_json)


@export.command(_BY_PLUGIN, hidden=True)
def by_plugin(
    context: typer.Context,
    out: Out,
    as_json: AsJson = False,
    plugin: Plugins = None,
    dataset: Version = None,
    where: Where = None,
) -> None:
    """Write the dataset to OUT/<name>, with a plug-in's exporter."""
    from wildworld_assets.cli.exporting import export_to
    from wildworld_assets.exports.requests import exporter_named
    from wildworld_assets.wording import counted

    done = export_to(out, exporter_named(str(context.info_name)).name, dataset, where=where)
    files = done.totals["files"]
    done.finish([f"{counted(len(files), 'file')} in {done.folder}"], as_json=as_json, files=files)
