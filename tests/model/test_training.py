import json
import os
import re
import signal

import psutil
import pytest

pytest.importorskip("torch")

import torch

from tests.model.running import curve, logs, trained, weights
from tests.model.scenes import THRESHOLDS, first_conditions, make_hunt, options
from tests.support.commands import WILDWORLD, document, update, wildworld, write_times
from tests.support.servers import Process, wait_for
from wildworld_assets.engine.command import Observer
from wildworld_assets.errors import StorageError, UsageError, WildWorldError
from wildworld_assets.model import load_model, trainer
from wildworld_assets.model.checkpoint import Checkpoint
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.processes import new_accelerator
from wildworld_assets.pipeline import reopen_project

pytestmark = pytest.mark.slow


def test_a_run_that_is_killed_resumes_to_the_weights_of_an_unbroken_one(hunts, tmp_path):
    changes, folder = {"steps": 40, "save_every": 4}, hunts / "checkpoints/statectrl"
    command = ["train", "statectrl", "--out", hunts, *options(**changes)]
    with Process([WILDWORLD, *command], tmp_path / "log", env=os.environ | {"OMP_NUM_THREADS": "1"}) as run:
        wait_for(lambda: document(folder, "config.json")["step"], "a save", every_s=0.01)
        run.kill()
    assert 0 < document(folder, "config.json")["step"] < 40

    refused = wildworld(*command, "--set", "learning_rate=1")
    assert (refused.status, "learning_rate" in refused.stderr) == (2, True)
    resumed = wildworld(*command)
    assert (resumed.status, "Going on from step" in resumed.stderr) == (0, True), resumed
    unbroken = trained(hunts, "statectrl", "unbroken", **changes)
    torch.testing.assert_close(weights(folder), weights(unbroken), rtol=0, atol=0)
    assert curve(folder, "train/total") == curve(unbroken, "train/total")
    assert len(curve(folder, "validation/video")) == 10
    assert logs(folder).Images("true and generated")[-1].encoded_image_string.startswith(b"\x89PNG")
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["config.json", "logs", "model.safetensors"]


def test_two_processes_shard_the_weights_and_resume_exactly(hunts, tmp_path):
    changes, folder = {"steps": 12, "save_every": 3, "batch": 1}, hunts / "checkpoints/statectrl"
    command = [WILDWORLD, "train", "statectrl", "--out", hunts, "--processes", 2, *options(**changes)]
    with Process(command, tmp_path / "log") as run:
        wait_for(lambda: document(folder, "config.json")["step"], "a save", 90, every_s=0.01)
        family = [psutil.Process(run.process.pid), *psutil.Process(run.process.pid).children(recursive=True)]
        for process in family:
            process.kill()
    step = document(folder, "config.json")["step"]
    assert step < 12
    first, second = (path.stat().st_size for path in folder.glob(f"optimizer/{step}/optimizer*.distcp"))
    moments_bytes = 2 * (folder / "model.safetensors").stat().st_size
    assert min(first, second) > 0.4 * moments_bytes

    trained(hunts, "statectrl", processes=2, **changes)
    unbroken = trained(hunts, "statectrl", "unbroken", processes=2, **changes)
    torch.testing.assert_close(weights(folder), weights(unbroken), rtol=0, atol=0)
    assert curve(folder, "train/total") == curve(unbroken, "train/total")

    # Alone, the last weights give the validation loss that the two had between them.
    output, checkpoint = reopen_project(hunts).out, Checkpoint.at(folder)
    examples = Examples(output, checkpoint.config(), torch.device("cpu"), Observer())
    alone = trainer.Trainer(new_accelerator(), examples, checkpoint, Observer())._validation_losses()
    assert alone["video"] == pytest.approx(curve(folder, "validation/video")[-1], rel=1e-4)


def test_a_damaged_checkpoint_is_named(hunts, monkeypatch):
    monkeypatch.setattr(
        trainer, "learning_rate", lambda _, step: 0.01 if step < 4 else signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        trained(hunts, "baseline", save_every=2)
    folder = hunts / "checkpoints/baseline"
    (folder / "optimizer/2/optimizer.bin").write_bytes(b"torn")
    with pytest.raises(StorageError, match="optimizer/2 is missing or damaged"):
        trained(hunts, "baseline", save_every=2)
    (folder / "model.safetensors").write_bytes(b"torn")
    with pytest.raises(StorageError, match=r"model\.safetensors is missing or damaged"):
        load_model(folder)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_save(hunts, monkeypatch):
    honest, steps = trainer.flow_losses, []

    def failing(*arguments):
        steps.extend([1] * torch.is_grad_enabled())
        losses = honest(*arguments)
        return losses | {"total": losses["total"] * (torch.nan if len(steps) == 4 else 1)}

    monkeypatch.setattr(trainer, "flow_losses", failing)
    with pytest.raises(WildWorldError, match=r"not finite at step 4.*step 2 is kept"):
        trained(hunts, "baseline", steps=6, save_every=2)
    assert document(folder := hunts / "checkpoints/baseline", "config.json")["step"] == 2
    assert load_model(folder).generate(first_conditions(hunts)).std() > 10


def test_latents_are_encoded_once_and_a_name_is_never_written_over(hunts):
    folder = trained(hunts, "camctrl")
    before, latents = write_times(folder), write_times(hunts / "latents")
    with pytest.raises(UsageError, match="never written over"):
        trained(hunts, "baseline", "camctrl")
    trained(hunts, "baseline")
    assert latents
    assert (write_times(folder), write_times(hunts / "latents")) == (before, latents)

    (theirs := hunts / "checkpoints/mine").mkdir()
    (theirs / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="files that are no checkpoint"):
        trained(hunts, "baseline", "mine")


def test_a_checkpoint_names_its_version_and_knows_only_the_train_split(captures, out):
    for seed in (0, 8):
        make_hunt(captures / f"hunt-{seed}", seed, 100)
    log = captures / "hunt-8/state.jsonl"
    log.write_text(re.sub(r'"hp": [89]\d\d', '"hp": 50000', log.read_text().replace('"none"', '"furious"')))
    update(captures, out, THRESHOLDS)
    config = document(trained(out, "statectrl"), "config.json")
    entity = config["fields"]["levels"]["entity"]
    assert "none" in json.dumps(entity["vocabularies"])
    assert "furious" not in json.dumps(entity["vocabularies"])
    assert 850 < entity["scales"]["hp"][1]["mean"] < 900
    assert config["dataset"]["train_sessions"] == ["hunt-0"]
    assert wildworld("diff", config["dataset"]["name"], "--out", out, "--json").json["added"] == []


@pytest.mark.parametrize(
    ("ticks", "without", "arguments", "message"),
    [
        (60, (), ["baseline"], "no training window"),
        (90, ["camera"], ["camctrl"], "camctrl needs camera poses"),
        (90, ["camera"], ["skelctrl"], "skelctrl needs joints"),
        (90, ["npc", "monster"], ["statectrl"], "statectrl needs entities"),
        (90, (), ["baseline", "--dataset", "v9"], "v9"),
        (90, (), ["statectrl", "--preset", "paper", "--set", "batch=9999"], "GB of memory"),
    ],
)
def test_what_cannot_work_is_refused_before_any_encoding(captures, out, ticks, without, arguments, message):
    make_hunt(captures / "hunt-0", 0, ticks, without)
    update(captures, out, THRESHOLDS | {"filters": {"min_frames": 30}})
    finished = wildworld("train", *arguments, "--out", out)
    assert (finished.status, message in " ".join(finished.stderr.split())) == (2, True), finished
    assert not (out / "latents").exists()
    assert not [*out.glob("checkpoints/*")]
