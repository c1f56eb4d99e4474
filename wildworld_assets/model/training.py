"""`wildworld train`: every check, then the dataset's version, the latents and the run."""

from dataclasses import dataclass, replace

import torch

from wildworld_assets.config.thresholds import differences
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.llm.prompt import ModelRoles
from wildworld_assets.model.checkpoint import NETWORK_VERSION, Checkpoint, Config
from wildworld_assets.model.devices import best_device, check_memory, default_processes
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.presets import Method, Settings
from wildworld_assets.model.processes import new_accelerator, train_in_processes
from wildworld_assets.model.provenance import trained_on
from wildworld_assets.model.saving import LOGS
from wildworld_assets.model.starting_weights import checked_starting_weights
from wildworld_assets.model.trainer import Trainer
from wildworld_assets.versions.freeze import freeze
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.versions.typed_keys import refuse_typed_keys
from wildworld_assets.wording import change_in_words, counted, listed


@dataclass(frozen=True)
class TrainingRequest:
    method: Method
    name: str
    preset: str
    settings: Settings
    dataset: str = ""
    """Empty for the dataset as it is now, or for an unfinished run's own version."""
    processes: int = 0
    """0 for one on each GPU."""


def _unfinished(project: Project, checkpoint: Checkpoint, request: TrainingRequest) -> Config | None:
    """The config of the run that this request goes on with. Anything else under the name is refused."""
    location = checkpoint.store.uri()
    if not checkpoint.exists:
        if any(not key.startswith((".", f"{LOGS}/events.")) for key in checkpoint.store.files("")):
            raise UsageError(f"{location} holds files that are no checkpoint. Choose another --name.")
        return None
    if (config := checkpoint.config()).is_finished:
        raise UsageError(f"{location} is trained already, and is never written over. Choose another --name.")
    if config.network_version != NETWORK_VERSION:
        raise UsageError(
            f"{location} is an unfinished run of an earlier release's network. It generates, but cannot be "
            "trained further. Choose another --name."
        )
    before = {"method": config.method, "dataset": config.dataset.name, "processes": config.processes}
    asked = before | {key: value for key in before if (value := getattr(request, key))}
    if changes := differences(before | config.settings.model_dump(), asked | request.settings.model_dump()):
        raise UsageError(
            f"{location} is an unfinished run with other settings: "
            f"{listed([change_in_words(key, *values) for key, values in changes.items()])}. "
            "Repeat its command to go on with it, or choose another --name."
        )
    if trained_on(project.out, config.dataset.name).hash != config.dataset.hash:
        raise UsageError(
            f"{location} was begun on another version called {config.dataset.name}. Choose another --name."
        )
    return config


def _new_config(project: Project, request: TrainingRequest, processes: int) -> Config:
    version = request.dataset or freeze(replace(project, model_roles=ModelRoles()), None)["name"]
    return Config(
        method=request.method,
        preset=request.preset,
        settings=request.settings,
        processes=processes,
        dataset=trained_on(project.out, version),
    )


def train(project: Project, request: TrainingRequest) -> Config:
    """Trains or resumes the checkpoint that `request` names, and gives its config."""
    out, observer, settings = project.out, project.observer, request.settings
    checkpoint = Checkpoint.of(out, request.name)
    checkpoint.store.check_writable(LOGS)
    begun = _unfinished(project, checkpoint, request)
    processes = begun.processes if begun else request.processes or default_processes()
    check_memory(request.method, settings, processes=processes, to_train=True)
    examples = Examples(out, begun or _new_config(project, request, processes), best_device(), observer)
    if warning := refuse_typed_keys(out, open_version(out, examples.config.dataset.name)):
        observer.warn(warning)
    if settings.weights:
        checked_starting_weights(request.method, settings)
    observer.note(
        f"Training {request.name} on {counted(len(examples.train), 'window')} "
        f"of version {examples.config.dataset.name}."
    )
    if not examples.validation:
        observer.warn("the test split has no window, so there is no validation loss.")
    examples.encode()
    if not begun:
        examples.fit_scales()
    examples.cache.codec.unload()
    torch.cuda.empty_cache()
    if processes > 1:
        train_in_processes(out, checkpoint, examples.config, observer)
    else:
        Trainer(new_accelerator(), examples, checkpoint, observer).run()
    return checkpoint.config()
