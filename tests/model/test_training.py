import json
import os
import re

import pytest

pytest.importorskip("torch")

import torch

from tests.model.running import curve, logs, trained, weights
from tests.model.scenes import THRESHOLDS, first_conditions, make_hunt, options
from tests.support.commands import WILDWORLD, document, update, wildworld, write_times
from tests.support.servers import Process, wait_for
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.model import load_model, trainer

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
    assert logs(folder).Images("true and generated")[-1].encoded_image_string.startswith(b"GIF")
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["config.json", "logs", "model.safetensors"]


def test_two_processes_share_the_windows_and_their_gradients(hunts):
    # With no random draw that depends on the process, two of one window each are one of two windows.
    certain = {"prompt_dropout": 0, "id_dropout": 0, "recolouring": 0, "pure_noise_share": 1, "steps": 6}
    certain |= {"decoder_weight": 0, "predictor_weight": 0}
    two = trained(hunts, "statectrl", "two", processes=2, batch=1, **certain)
    one = trained(hunts, "statectrl", "one", batch=2, **certain)
    assert document(two, "config.json")["processes"] == 2
    for tag in ("train/video", "train/gradient_norm"):
        assert curve(two, tag) == pytest.approx(curve(one, tag), rel=1e-3)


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
