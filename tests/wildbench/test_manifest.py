import polars as pl
import pytest

from tests.support.captures import make_capture, state, time_ms
from tests.support.commands import document, update, wildworld
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.splits import split_of
from wildworld_assets.wildbench.manifest import choose_clips


def bench(**settings):
    return resolve_thresholds({"bench": settings}).bench


def test_clips_come_from_held_out_combat_start_clear_and_share_no_frame(captures, out):
    party = [state(step, party=2) for step in range(320)]
    for tick in party[151:160]:
        tick["npc"]["list"][1]["joints"] = tick["npc"]["list"][0]["joints"]
    make_capture(captures / "party", 320, states=party)
    solo = [state(step) | {"mode": "travel" if step < 30 else "combat"} for step in range(200)]
    make_capture(captures / "solo", 200, states=solo)
    make_capture(captures / "training", 160)

    def manifest(**settings):
        pins = {"clips": 6, "test_share": 1, "pinned_splits": {"training": "train"}}
        update(captures, out, {"bench": pins | settings})
        return document(out, "bench_manifest/manifest.json")

    found = manifest()
    assert [(clip["clip_id"], clip["half"]) for clip in found["clips"]] == [
        ("party-c0000000", "cooperative"),
        ("party-c0000160", "cooperative"),
        ("solo-c0000030", "one_on_one"),
    ]
    assert {half: counts["shortfall"] for half, counts in found["halves"].items()} == {
        "cooperative": 1,
        "one_on_one": 2,
    }
    clip = found["clips"][0]
    assert (len(clip["ticks"]), clip["ticks"][:6], clip["ticks"][-1]) == (81, [0, 2, 4, 6, 8, 9], 150)
    assert [(s["first_index"], s["last_index"], s["category"]) for s in clip["segments"]] == [
        (0, 21, "movement"),
        (22, 42, "attack"),
        (43, 63, "fast_displacement"),
        (64, 80, "movement"),
    ]
    assert {"event:damage_dealt", "event:damage_taken", "monster:quarry/21"} <= set(clip["traits"])

    pinned = manifest(pinned_clips=["solo-c0000041", "training-c0000000"], excluded_clips=["party-c0000000"])
    assert [clip["clip_id"] for clip in pinned["clips"]] == ["party-c0000160", "solo-c0000041"]
    assert pinned["unavailable_pins"] == ["training-c0000000"]


@pytest.mark.parametrize("changes", [{"mode": None}, {"mode": "racing"}, {"npc": None, "monster": None}])
def test_a_game_with_no_combat_or_no_characters_is_chosen_by_its_inputs(captures, out, changes):
    held = [["w", "space"] if step == 350 else ["w"] for step in range(460)]
    states = [state(step) | changes | {"input": {"keys": keys}} for step, keys in enumerate(held)]
    make_capture(
        captures / "lap", 460, states=[{k: v for k, v in s.items() if v is not None} for s in states]
    )
    update(captures, out, {"bench": {"clips": 1, "test_share": 1}})
    manifest = document(out, "bench_manifest/manifest.json")
    assert manifest["halves"] == {"other": {"wanted": 1, "clips": 1, "shortfall": 0}}
    assert [clip["clip_id"] for clip in manifest["clips"]] == ["lap-c0000302"]
    assert {"input:w", "input:space"} <= manifest["coverage"].keys()
    assert any(trait.startswith("action:") for trait in manifest["coverage"])


def test_a_game_with_combat_gives_no_clip_of_a_session_without(captures, out):
    make_capture(captures / "stroll", 160, states=[state(step) | {"mode": "travel"} for step in range(160)])
    thresholds = {"bench": {"test_share": 1, "pinned_splits": {"fight": "train"}}}
    update(captures, out, thresholds)
    assert len(document(out, "bench_manifest/manifest.json")["clips"]) == 1
    make_capture(captures / "fight", 20)
    update(captures, out, thresholds)
    assert document(out, "bench_manifest/manifest.json")["clips"] == []


@pytest.mark.slow
def test_a_log_of_times_alone_is_scored_by_its_pixels(captures, out):
    make_capture(captures / "bare", 160, states=[{"timestamp_ms": time_ms(n)} for n in range(160)])
    update(captures, out, {"bench": {"test_share": 1}})
    assert wildworld("bench", "inputs", "--size", "72x128", "--out", out).status == 0
    row = wildworld("bench", "score", "--out", out, "--json").json["references"]["true_video"]
    assert row["metrics"]["psnr"]["value"] == 100
    assert [row["unavailable"][name] for name in ("ate", "state_alignment")] == [
        "no clip has a known camera",
        "no clip starts with a joint in view",
    ]


def test_rare_traits_are_covered_and_the_seed_decides_the_rest():
    traits = [["monster:1"]] * 98 + [["monster:2"], ["monster:1", "event:monster_death"]]
    candidates = pl.DataFrame({"clip_id": [f"s-c{i:07d}" for i in range(100)], "traits": traits})
    candidates = candidates.with_columns(session=pl.lit("s"), half=pl.lit("one_on_one"))

    def chosen(rows=candidates, **settings):
        return choose_clips(rows, bench(clips=10, **settings))["clip_id"].to_list()

    assert len(chosen()) == 5
    assert {"s-c0000098", "s-c0000099"} <= set(chosen()) & set(chosen(seed=1))
    assert chosen() == chosen(candidates.reverse()) != chosen(seed=1)
    assert "s-c0000007" in chosen(pinned_clips=["s-c0000007"])


def test_splits_follow_the_share_and_never_the_seed():
    def held_out(**settings):
        thresholds = bench(**settings)
        return {number for number in range(2000) if split_of(f"hunt-{number}", thresholds) == "test"}

    assert 160 < len(held_out()) < 240
    assert held_out() == held_out(seed=5) < held_out(test_share=0.2)
