"""What-ifs, exclusions, copies, previews and the depth scale."""

import json
import shutil

import av
import numpy as np
import pytest

from tests.support.captures import make_capture
from tests.support.commands import (
    PAPER,
    SHARED,
    document,
    needs_shared,
    table,
    update,
    wildworld,
    write_times,
)
from wildworld_assets import open_dataset
from wildworld_assets.dataset.depth_scale import fit_depth_scale
from wildworld_assets.errors import UsageError


def test_a_what_if_gives_what_a_run_would_and_changes_nothing(captures, out, tmp_path):
    make_capture(captures / "night", 200, dark=range(100, 130))
    make_capture(captures / "shifted", 120, shown=[*range(5), 4, *range(5, 100), *range(101, 120)])
    update(captures, out, PAPER)
    candidate = {"alignment": {"match_reward_ms": 100}, "filters": {"min_frames": 60}}
    (tmp_path / "t.yaml").write_text(json.dumps(candidate))
    before = write_times(out)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(av, "open")
        cases = wildworld("what-if", "--out", out, "--thresholds", tmp_path / "t.yaml", "--json").json[
            "cases"
        ]
        assert "min_luma=1 " in wildworld("what-if", "--out", out, "--sweep", "min_luma=1,50").stdout
        assert (
            "filters.min_luma" in wildworld("what-if", "--out", out, "--sweep", "filters.min_luma=dim").stderr
        )
    assert write_times(out) == before
    assert [round(case["hours"]["kept"] * 3600 * 30) for case in cases] == [120, 100, 270]
    update(captures, out, candidate | {"filters": {"min_frames": 60, "on_defect": "trim"}})
    statistics = document(out, "statistics/statistics.json")
    assert statistics["kept_frames"] == 270
    for loss in statistics["loss"]:
        if loss["stage"] == "filters":
            assert cases[2]["hours"][loss["reason"]] == pytest.approx(loss["hours"], abs=1e-8)


def test_shifted_pictures_are_counted_under_the_papers_matcher(captures, out):
    make_capture(captures / "s", 120, shown=[*range(5), 4, *range(5, 100), *range(101, 120)])
    [warning] = update(captures, out, PAPER)["s"].warnings
    assert "Their number is 96" in warning
    assert "match_reward_ms" in warning
    assert update(captures, out)["s"].warnings == []


def test_exclusions_cost_only_their_ticks_and_outlast_a_threshold_change(captures, out):
    make_capture(captures / "0042", 200)
    make_capture(captures / "other")
    make_capture(captures / "untouched")
    update(captures, out)
    (out / "exclusions.yaml").write_text(
        "exclude:\n- {session: 0042, first_tick: 90, last_tick: 99, note: a menu}\n- {session: other, note: HUD}\n"
    )
    assert update(captures, out)["untouched"].computed == []
    update(captures, out, {"filters": {"min_frames": 5, "on_defect": "trim"}})
    assert table(out, "filtered_samples").select("sample_id", "reasons", "note").rows() == [
        ("0042-0000000", [], None),
        ("0042-0000090", ["excluded"], "a menu"),
        ("0042-0000100", [], None),
        ("other-0000000", ["excluded"], "HUD"),
        ("untouched-0000000", [], None),
    ]
    (out / "exclusions.yaml").write_text("exclude:\n- {session: other}\n")
    done = wildworld("run", captures, "--out", out)
    assert (done.status, "exclude.0.note is missing" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_copy_is_named_and_kept_out_of_training(captures, out, tmp_path):
    shutil.copytree(make_capture(captures / "held"), captures / "copy")
    make_capture(captures / "other")
    (tmp_path / "t.yaml").write_text("bench: {test_share: 0, pinned_splits: {held: test}}")
    sessions = wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml", "--json").json[
        "sessions"
    ]
    assert "same capture as held" in sessions["copy"]["warnings"][0]
    assert sessions["other"]["warnings"] == []
    assert dict(open_dataset(out).samples["session", "split"].rows()) == {
        "copy": "test",
        "held": "test",
        "other": "train",
    }


def test_copies_give_the_benchmark_no_clip_twice_and_stay_held_out_while_the_original_fails(captures, out):
    shutil.copytree(make_capture(captures / "a", 160), captures / "b")
    update(captures, out, {"bench": {"test_share": 1}})
    assert [clip["clip_id"] for clip in document(out, "bench_manifest/manifest.json")["clips"]] == [
        "a-c0000000"
    ]
    (captures / "a/session.json").write_text("{")
    update(captures, out, {"bench": {"pinned_splits": {"a": "test", "b": "train"}}})
    assert open_dataset(out).samples["session", "split"].rows() == [("b", "test")]


def test_a_what_if_takes_several_sweeps_and_names_a_session_that_it_cannot_read(captures, out):
    for name in ("good", "broken"):
        make_capture(captures / name, 90)
    update(captures, out)
    (captures / "broken/session.json").write_text("{")
    done = wildworld(
        "what-if", "--out", out, "--json", "--sweep", "min_frames=91", "--sweep", "max_lag_ms=40"
    )
    assert "broken is left out of every row: session.json is not JSON" in done.stderr
    assert [round(case["hours"]["kept"] * 3600) for case in done.json["cases"]] == [3, 0, 0, 3, 3]


def test_a_preview_has_skeletons_depth_and_words(captures, out, tmp_path):
    make_capture(captures / "s", depth=True)
    update(captures, out)
    assert (
        wildworld("preview", "s-0000000", "--out", out, "--to", tmp_path / "p.mp4", "--seconds", 0.2).status
        == 0
    )
    with av.open(str(tmp_path / "p.mp4")) as video:
        pictures = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    assert (len(pictures), pictures[0].shape) == (6, (492, 1280, 3))
    is_coloured = np.ptp(pictures[0][:360], axis=2) > 60
    # The player's left side, at x = -0.4 and 6 units away, in a picture scaled by 5.
    assert is_coloured[100, round(5 * (64 - 40 / 6))]
    assert is_coloured[:, :640].mean() < 0.05 < 0.5 < is_coloured[:, 640:].mean()
    assert pictures[0][390:].max() > 150
    rest = wildworld(
        "preview", "s-0000000", "--out", out, "--to", tmp_path / "p.mp4", "--start", 3, "--seconds", "inf"
    )
    assert "Wrote 10 frames" in rest.stdout
    assert wildworld("preview", "s-0000001", "--out", out).status == 2


def test_only_linear_depth_gets_a_scale():
    rng = np.random.default_rng(0)
    distances = rng.uniform(3, 30, 600)
    hidden = np.where(rng.random(600) < 0.3, rng.uniform(0.1, 0.9, 600), 1)
    assert fit_depth_scale(distances, np.rint(distances * hidden / 0.2) + 0.01).scale == pytest.approx(
        0.2, rel=0.01
    )
    for codes in (700 / distances, 40 * np.log(distances), 40 * np.sqrt(distances)):
        assert fit_depth_scale(distances, codes).verdict.startswith("no single scale fits")
    assert fit_depth_scale(distances[:9], distances[:9]).verdict.startswith("cannot tell")


@needs_shared
def test_a_removed_scale_is_fitted_and_applied_by_the_loader(captures, out):
    folder = shutil.copytree(
        SHARED / "conformance/captures/clean", captures / "s", copy_function=shutil.copyfile
    )
    spec = json.loads((folder / "session.json").read_text())
    scale = spec["depth"].pop("scale")
    (folder / "session.json").write_text(json.dumps(spec))
    update(captures, out)

    def depth(kind):
        return open_dataset(out).windows(frames=2, size=None, split=None, depth=kind)[0]["depth"]

    with pytest.raises(UsageError, match="fit-depth"):
        depth("world")
    assert wildworld("fit-depth", "--out", out, "--json").json["sessions"]["s"]["scale"] == pytest.approx(
        scale, rel=0.05
    )
    np.testing.assert_allclose(depth("world"), depth(True) * scale, rtol=0.05)
