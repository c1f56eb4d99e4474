"""Search, with a real SigLIP network that is tiny and untrained. Like pictures still get like vectors from it."""

import sys

import numpy as np
import polars as pl
import pytest

from tests.support.captures import write_video
from tests.support.commands import table, update, wildworld, write_times
from tests.support.recordings import describe
from wildworld_assets import open_dataset
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.search import embedder
from wildworld_assets.storage import open_store
from wildworld_assets.viewer.finding import SampleQuery, find_samples
from wildworld_assets.viewer.snapshot import Snapshots

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytest.importorskip("sentencepiece")

FPS = 10
COLOURS = {"red": (200, 40, 40), "green": (40, 170, 40), "blue": (40, 60, 210), "yellow": (220, 210, 50)}
SCENES = {"a": ["red", "green", "blue"], "b": ["yellow", "green"]}
SCENE_FRAMES = 3 * FPS
SETTINGS = {"filters": {"min_frames": 5}, "bench": {"test_share": 0}}


def save_model(folder, seed):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["?", *COLOURS])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?").save_pretrained(folder)
    transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config=small | {"vocab_size": 5, "max_position_embeddings": 8},
        vision_config=small | {"image_size": 16, "patch_size": 8},
    )
    torch.manual_seed(seed)
    transformers.SiglipModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), 0)


def record(captures):
    chance = np.random.default_rng(0)
    for name, scenes in SCENES.items():
        (captures / name).mkdir(parents=True)
        pictures = (
            (chance.integers(-30, 30, (9, 16, 1)).repeat(8, 0).repeat(8, 1) + COLOURS[scene]).astype(np.uint8)
            for scene in scenes
            for _ in range(SCENE_FRAMES)
        )
        write_video(captures / name / "rgb.mp4", pictures, FPS)
        describe(captures / name / "session.json", fps=FPS, sync="index", rgb={"file": "rgb.mp4"})


@pytest.fixture
def made(captures, out, model, monkeypatch):
    monkeypatch.setenv("WILDWORLD_SEARCH_MODEL", model)
    record(captures)
    update(captures, out, SETTINGS)


@pytest.fixture
def embedded(made, captures, out):
    update(captures, out, SETTINGS, on_request=["frame_embeddings"])


def scenes_of(moments):
    return [SCENES[moment["session"]][moment["tick"] // SCENE_FRAMES] for moment in moments]


def search(out, *arguments):
    finished = wildworld("search", *arguments, "--out", out, "--json")
    assert finished.status == 0, finished
    return finished.json["moments"]


def test_the_first_search_embeds_a_frame_a_second_and_later_ones_write_nothing(made, out, monkeypatch):
    moments = search(out, "--like", "a:44", "--top", 6)
    assert scenes_of(moments) == ["green"] * 6
    assert (moments[0]["session"], moments[0]["tick"], moments[0]["score"]) == (
        "a",
        45,
        pytest.approx(1, abs=1e-3),
    )
    assert table(out, "frame_embeddings", "b")["frame"].to_list() == [5, 15, 25, 35, 45, 55]

    written = write_times(out)
    monkeypatch.delenv("WILDWORLD_SEARCH_MODEL")
    scores = [moment["score"] for moment in search(out, "red", "--top", 99)]
    assert (len(scores), scores) == (15, sorted(scores, reverse=True))
    assert write_times(out) == written


def test_an_interrupted_session_goes_on_and_another_model_starts_again(
    made, captures, out, monkeypatch, tmp_path
):
    embed, batches = embedder.Embedder.pictures, []

    def failing_once(self, pictures):
        batches.append(len(pictures))
        if len(batches) == 3:
            raise UsageError("stopped")
        return embed(self, pictures)

    monkeypatch.setattr(embedder.Embedder, "pictures", failing_once)
    with pytest.raises(UsageError, match="stopped"):
        update(captures, out, SETTINGS, on_request=["frame_embeddings"])
    with pytest.raises(UsageError, match="not been embedded"):
        open_dataset(out).windows(frames=5).search("red")
    update(captures, out, SETTINGS, on_request=["frame_embeddings"])
    assert sum(batches) - batches[2] == 15

    before = table(out, "frame_embeddings")
    monkeypatch.setenv("WILDWORLD_SEARCH_MODEL", save_model(tmp_path / "other", 1))
    update(captures, out, SETTINGS, on_request=["frame_embeddings"])
    assert not (table(out, "frame_embeddings")["embedding"] == before["embedding"]).any()


def test_windows_samples_and_versions_are_chosen_by_a_search(embedded, out):
    assert wildworld("freeze", "v1", "--out", out).status == 0
    for version in (None, "v1"):
        windows = open_dataset(out, version=version).windows(frames=5, fps=None, size=None)
        found = windows.search(like="b:10", top=6)
        assert sorted(found.table["session", "first_tick"].rows()) == [("b", t) for t in range(0, 30, 5)]
        assert found.table["score"].is_sorted(descending=True)
        assert found[0]["rgb"].mean(axis=(0, 1, 2)) == pytest.approx(COLOURS["yellow"], abs=8)
    every = windows.search(like="b:10", top=999).filter(pl.col("first_tick") >= 0)
    assert every.table["first_tick"].to_list() == [item["ticks"][0] for item in every]

    page = find_samples(Snapshots(Output(open_store(out)), None).latest(), SampleQuery(like="a:75"))
    assert (page["samples"][0]["session"], page["samples"][0]["tick"]) == ("a", 75)


def test_excluded_footage_is_not_found(embedded, captures, out):
    (out / "exclusions.yaml").write_text(
        "exclude: [{session: b, first_tick: 30, last_tick: 59, note: private}]"
    )
    update(captures, out, SETTINGS)
    assert {(m["session"], m["tick"] >= 30) for m in search(out, "green", "--top", 99)} == {
        ("a", False),
        ("a", True),
        ("b", False),
    }


def test_a_bad_query_is_told_why(embedded, out, monkeypatch):
    for arguments, cause in [
        ([], "nothing to search for"),
        (["--like", "a"], "must be SESSION:TICK"),
        (["--like", "c:1"], "no moments of a session c"),
        (["--like", "a:90"], "its last with a picture is 89"),
        (["red " * 9], "at most 8 tokens"),
    ]:
        finished = wildworld("search", *arguments, "--out", out)
        assert (finished.status, cause in " ".join(finished.stderr.split())) == (2, True), finished
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    finished = wildworld("search", "red", "--out", out)
    assert (finished.status, "uv sync --extra search" in " ".join(finished.stderr.split())) == (2, True)


def test_without_the_extra_the_asset_is_empty_and_embeddings_that_exist_stay(
    embedded, captures, out, monkeypatch
):
    monkeypatch.delenv("WILDWORLD_SEARCH_MODEL")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    for folder, rows in ((out, 15), (out.with_name("fresh"), 0)):
        outcomes = update(captures, folder, SETTINGS, on_request=["frame_embeddings"])
        assert {outcome.status for outcome in outcomes.values()} == {"ok"}
        assert table(folder, "frame_embeddings").height == rows


@pytest.mark.model
def test_the_default_model_finds_what_words_describe(made, out, monkeypatch):
    monkeypatch.delenv("WILDWORLD_SEARCH_MODEL")
    for colour in COLOURS:
        assert scenes_of(search(out, f"{colour} squares", "--top", 3)) == [colour] * 3
