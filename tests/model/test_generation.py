from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

from tests.model.running import trained
from tests.model.scenes import THRESHOLDS, TINY, clip_folders, make_dataset, make_hunt, options
from tests.support.commands import code_blocks, document, run_commands_of, update, wildworld, write_times
from wildworld_assets.model import Conditions, load_model
from wildworld_assets.model.generated import records_in, why_incomplete
from wildworld_assets.model.presets import METHODS, PRESETS
from wildworld_assets.pipeline import reopen_project
from wildworld_assets.wildbench.clip_folder import mp4

pytestmark = pytest.mark.slow


def videos(folder):
    return {path.stem: path.read_bytes() for path in folder.glob("*.mp4")}


def succeeded(*arguments):
    finished = wildworld(*arguments)
    assert finished.status == 0, finished
    return finished


@pytest.fixture
def few_hunts(tmp_path):
    return make_dataset(tmp_path, sessions=(0, 8), ticks=100)


def test_generation_does_not_read_the_rest_of_the_true_video(few_hunts, tmp_path):
    succeeded("bench", "freeze", "v1", "--out", few_hunts)
    for method in METHODS:
        trained(few_hunts, method, steps=8, learning_rate=0.05)

    def generated(name):
        for method in METHODS:
            succeeded(
                "generate", method, "--out", few_hunts, "--manifest", "v1", "--to", tmp_path / name / method
            )
        return [videos(tmp_path / name / method) for method in METHODS]

    before = generated("before")
    (true_video,) = few_hunts.glob("bench_frozen/v1/*/video.mp4")
    true_video.write_bytes(mp4(np.zeros((81, 72, 128, 3), np.uint8), (72, 128)))
    (tmp_path / "captures").rename(tmp_path / "gone")
    (tmp_path / "captures").mkdir()
    assert generated("after") == before
    assert len({made[true_video.parent.name] for made in before}) == len(METHODS)


def test_generating_again_does_only_what_is_missing_and_overwrites_nobody(hunts, tmp_path):
    trained(hunts, "statectrl")
    result = succeeded("generate", "statectrl", "--out", hunts, "--json").json
    made, times = videos(folder := hunts / "generated/statectrl"), write_times(folder)
    assert sorted(made) == sorted(result["clips"]) == [clip.name for clip in clip_folders(hunts)]
    assert result["warnings"] == []

    (folder / (lost := f"{result['clips'][0]}.mp4")).unlink()
    succeeded("generate", "statectrl", "--out", hunts)
    assert videos(folder) == made
    assert {name for name, time in write_times(folder).items() if time != times[name]} == {
        lost,
        "generated.json",
    }

    (tmp_path / lost).write_text("theirs")
    for arguments, message in ((["--autoregressive"], "made without"), (["--to", tmp_path], "is in the way")):
        refused = wildworld("generate", "statectrl", "--out", hunts, *arguments)
        assert (refused.status, message in " ".join(refused.stderr.split())) == (2, True), refused
    assert (videos(folder), (tmp_path / lost).read_text()) == (made, "theirs")

    record = records_in(output := reopen_project(hunts).out)["statectrl"]
    assert why_incomplete(output, record) is None
    succeeded("bench", "inputs", "--out", hunts, "--size", "64x112")
    assert why_incomplete(output, record) == f"{len(made)} of {len(made)} clips to generate"


def test_control_is_the_psnr_that_a_clips_own_conditions_give(tmp_path):
    out = make_dataset(tmp_path, sessions=(0, 8, 9), ticks=100)
    model, clips = load_model(trained(out, "camctrl", steps=30)), clip_folders(out)
    succeeded("generate", "camctrl", "--out", out)
    folder, (own, other) = out / "generated/camctrl", map(Conditions.read, clips)
    expected = model.generate(replace(other, first_frame=own.first_frame))
    assert videos(folder / "swapped")[clips[0].name] == mp4(expected, (72, 128))

    def metrics():
        rows = succeeded("bench", "score", f"a={folder}", f"b={folder}/swapped", "--out", out, "--json").json
        return rows["models"]["a"], rows["models"]["b"]

    a, b = metrics()
    gain = a["metrics"]["psnr"]["value"] - b["metrics"]["psnr"]["value"]
    assert a["metrics"]["control"]["value"] == pytest.approx(gain) != 0
    assert "swapped" in b["unavailable"]["control"]

    (folder / f"swapped/{clips[0].name}.mp4").unlink()
    assert "another clip's conditions" in metrics()[0]["problems"][-1]["problem"]


def test_a_model_is_not_scored_on_a_clip_that_it_was_trained_on(few_hunts, captures):
    session, folder = "renamed", few_hunts / "generated/baseline"
    trained(few_hunts, "baseline")
    succeeded("generate", "baseline", "--out", few_hunts)
    succeeded("bench", "score", f"mine={folder}", "--out", few_hunts)
    (captures / "hunt-0").rename(captures / session)
    update(captures, few_hunts, {"bench": {"test_share": 1}})
    leak = f"holds the footage of 1 clip of the benchmark ({session})"

    made = succeeded("generate", "baseline", "--out", few_hunts, "--json").json
    assert made["clips"] == list(videos(folder)) == ["hunt-8-c0000000"]
    assert leak in made["warnings"][0]
    refused = wildworld("bench", "score", f"mine={folder}", "--out", few_hunts)
    assert (refused.status, leak in " ".join(refused.stderr.split())) == (2, True)
    results = succeeded("bench", "score", "--out", few_hunts, "--json").json
    assert results["models"] == {}
    assert leak in results["trained_on_these_clips"]["mine"]


@pytest.mark.servers
def test_a_model_is_trained_and_loaded_in_a_bucket(captures, minio):
    for seed in (0, 8):
        make_hunt(captures / f"hunt-{seed}", seed, 100)
    update(captures, out := f"s3://{minio.new_bucket()}/out", THRESHOLDS)
    succeeded("bench", "inputs", "--out", out, "--size", "72x128")
    succeeded("train", "statectrl", "--out", out, *options(save_every=2))
    assert succeeded("generate", "statectrl", "--out", out, "--json").json["clips"] == ["hunt-8-c0000000"]
    assert load_model(f"{out}/checkpoints/statectrl").config.step == 4


def test_the_page_works_as_written(few_hunts, monkeypatch):
    monkeypatch.chdir(few_hunts.parent)
    monkeypatch.setitem(PRESETS, "cpu", {m: PRESETS["cpu"][m] | TINY | {"steps": 30} for m in METHODS})
    assert run_commands_of("docs/models.md", skip=("record", "run"))
    rows = document(few_hunts, "bench_results/results.json")["models"]
    assert [row["missing"] for row in rows.values()] == [0, 0, 0]

    names = {}
    exec(code_blocks("docs/models.md", "python")[0], names)
    assert names["frames"].shape == (81, 72, 128, 3)
    assert not np.array_equal(names["frames"], names["changed"])
