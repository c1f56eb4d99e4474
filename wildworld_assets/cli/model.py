"""`wildworld train` and `wildworld generate`."""

from typing import Annotated

import typer

from wildworld_assets.cli.bench import open_with_progress, prepare_inputs
from wildworld_assets.cli.options import AsJson, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout

app = typer.Typer()


@app.command()
def train(
    method: Annotated[
        str, typer.Argument(metavar="METHOD", help="baseline, camctrl, skelctrl or statectrl.")
    ],
    out: Out,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Default: the method's.")] = "",
    preset: Annotated[
        str, typer.Option(metavar="cpu|gpu|paper", help="For two cores, one GPU, or Wan2.2 5B.")
    ] = "cpu",
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: the preset's.")] = None,
    dataset: Annotated[
        str,
        typer.Option(metavar="NAME", help="A frozen version. Default: the dataset as it is, frozen for you."),
    ] = "",
    lora: Annotated[
        int | None, typer.Option(min=1, metavar="RANK", help="Train adapters, not all weights.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: one on each GPU.")
    ] = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Train one of the paper's models into OUT/checkpoints/NAME. Repeat the command to resume it."""
    from wildworld_assets.config.extras import require_extra
    from wildworld_assets.defs.assets.models import TRAIN_MODEL, checkpoints, config_of
    from wildworld_assets.defs.runner import open_runner
    from wildworld_assets.model.checkpoint import Checkpoint
    from wildworld_assets.model.presets import method_named, settings_for

    known = method_named(method)
    shorthands = {"steps": steps, "lora_rank": lora}
    settings = [*(changes or ()), *(f"{key}={value}" for key, value in shorthands.items() if value)]
    settings_for(known, preset, settings)
    require_extra("models")
    with open_with_progress(out, None) as project:
        checkpoint = Checkpoint.of(project.out, name or known)
        values = {"method": known, "name": checkpoint.name, "preset": preset, "settings": settings}
        run_config = config_of(checkpoints, project, **values, dataset=dataset, processes=processes or 0)
        with open_runner(project, f"train-{checkpoint.name}") as runner:
            runner.execute(runner.job(TRAIN_MODEL.name), run_config)
    config, folder = checkpoint.config(), checkpoint.store.uri()
    if as_json:
        result = {
            "name": checkpoint.name,
            "folder": folder,
            "steps": config.step,
            "dataset": config.dataset.name,
        }
        print_json(result | {"warnings": project.observer.warnings})
    else:
        said = f"{folder} holds {known} after {config.step:,} steps on version {config.dataset.name}."
        stdout.print(plain(said), soft_wrap=True)


@app.command()
def generate(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A checkpoint in OUT/checkpoints.")],
    out: Out,
    autoregressive: Annotated[
        bool, typer.Option("--autoregressive", help="Give statectrl the first frame's state alone.")
    ] = False,
    to: Annotated[str, typer.Option(metavar="DIR", help="Default: OUT/generated/NAME.")] = "",
    control: Annotated[
        bool, typer.Option(help="Also give each clip another's conditions, for the control measure.")
    ] = True,
    manifest: Annotated[str, typer.Option(metavar="NAME", help="For a frozen manifest's clips.")] = "",
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Write <clip_id>.mp4 for each clip of the benchmark, for `wildworld bench score`."""
    from wildworld_assets.config.extras import require_extra
    from wildworld_assets.defs.assets.models import GENERATE_VIDEOS, config_of, generated_videos
    from wildworld_assets.defs.runner import open_runner
    from wildworld_assets.hashing import digest
    from wildworld_assets.model.generation import plan_generation
    from wildworld_assets.model.provenance import leaked_clips
    from wildworld_assets.wildbench.inputs import open_clips
    from wildworld_assets.wording import counted

    require_extra("models")
    with open_with_progress(out, None) as project:
        plan = plan_generation(project, name, autoregressive=autoregressive, to=to)
        folder = plan.folder.uri()
        if not manifest:
            with open_runner(project) as runner:
                prepare_inputs(runner, project)
        clip_ids = [clip["clip_id"] for clip in open_clips(project.out, manifest).clips]
        leaked = leaked_clips(project.out, plan.record.dataset, clip_ids)
        clip_ids = [clip_id for clip_id in clip_ids if clip_id not in leaked]
        values = {
            "checkpoint": name,
            "autoregressive": autoregressive,
            "manifest": manifest,
            "control": control,
        }
        with open_runner(project, f"generate-{digest(folder)}") as runner:
            run_config = config_of(generated_videos, project, **values, to=folder if to else "")
            runner.execute(runner.job(GENERATE_VIDEOS.name), run_config)
    if as_json:
        print_json({"folder": folder, "clips": clip_ids, "warnings": project.observer.warnings})
    else:
        stdout.print(plain(f"{folder} holds {counted(len(clip_ids), 'video')} from {name}."), soft_wrap=True)
