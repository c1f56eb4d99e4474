import pytest

from tests.support.captures import NAMES, make_capture, state
from tests.support.commands import document, update
from wildworld_assets.report.statistics import action_label


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    work = tmp_path_factory.mktemp("statistics")
    travel = [state(step) | {"mode": "travel", "stage": 2, "monster": None} for step in range(120)]
    for tick in travel:
        tick["camera"]["pos"][2] = 9.25
    make_capture(work / "captures/fight", 100, names=NAMES | {"monster": {"21": "<script>boar"}})
    make_capture(work / "captures/walk", 120, states=travel)
    make_capture(
        work / "captures/night", 100, dark=range(20, 60), shown=[*range(90), *range(95, 100), 300, 301]
    )
    update(work / "captures", work / "out")
    return work / "out"


@pytest.fixture
def statistics(out):
    return document(out, "statistics/statistics.json")


def test_the_losses_add_up_from_recorded_to_kept(statistics):
    assert [statistics[f"{stage}_frames"] for stage in ("recorded", "aligned", "kept")] == [317, 315, 220]
    lost = {loss["reason"]: loss["frames"] for loss in statistics["loss"] if loss["frames"]}
    assert lost == {"unmatched": 2, "luma": 40, "duration": 55}
    assert (statistics["sessions"], statistics["samples"], statistics["kept_samples"]) == (3, 6, 2)
    assert statistics["kept_hours"] == pytest.approx(220 / 30 / 3600)


def test_shares_are_of_kept_frames(statistics):
    shares = {kind: {e["id"]: e["frames"] for e in entries} for kind, entries in statistics["shares"].items()}
    assert shares == {
        "character": {"2": 220},
        "weapon": {"4": 220},
        "monster": {None: 120, "21": 100},
        "secondary_monster": {},
        "stage": {"2": 120, "1": 100},
        "mode": {"travel": 120, "combat": 100},
    }
    assert statistics["mode_share_of_samples"] == {"combat": 0.5, "travel": 0.5}


def test_medians_are_over_all_frames_not_over_sessions(statistics):
    assert (statistics["median_camera_to_character"], statistics["median_character_to_monster"]) == (9.25, 8)
    assert statistics["sample_frames"]["median"] == 110
    assert sum(bin_["samples"] for bin_ in statistics["sample_frames"]["histogram"]) == 2


def test_actions_are_counted_once_across_sessions(statistics):
    actions = statistics["actions"]
    assert (actions["unique_triplets"], actions["banks"], actions["motion_ids"], actions["top_share"]) == (
        3,
        2,
        3,
        1,
    )
    assert [(a["name"], a["frames"]) for a in actions["top"]] == [
        ("jog", 80),
        ("thrust", 80),
        ("sidestep", 60),
    ]
    assert statistics["monster_actions"] == {"unique_pairs": 1, "banks": 1, "motion_ids": 1}


def test_a_monster_that_is_never_the_nearest_is_not_rare(captures, tmp_path):
    states = [state(step) for step in range(100)]
    for step, tick in enumerate(states):
        (near,) = monsters = tick["monster"]["list"]
        monsters.append(near | {"type_id": 22, "pos": [0, 0, -50 if step else -1]})
        if step < 10:
            monsters.append(near | {"type_id": 23, "pos": [0, 0, -2]})
    make_capture(captures / "s", states=states)
    update(captures, tmp_path / "out")
    rarest = document(tmp_path / "out", "statistics/statistics.json")["rarest"]["monsters"]
    assert {entry["id"]: entry["frames"] for entry in rarest} == {"23": 10, "22": 100, "21": 100}
    assert rarest[0]["id"] == "23"


def test_matched_and_kept_are_both_shares_of_the_recorded_frames(out):
    rows = {row["name"]: row for row in document(out, "statistics/report.json")["sessions"]}
    assert (rows["night"]["matched_share"], rows["night"]["kept_share"]) == (95 / 97, 0)
    assert (rows["walk"]["matched_share"], rows["walk"]["kept_share"]) == (1, 1)


def test_names_stay_text_in_the_report(out):
    report = (out / "statistics/report.html").read_text()
    assert "script" in report
    assert "<script>boar" not in report


def test_charts_name_an_action_with_its_weapon(statistics, out):
    assert "thrust (spear)" in {action_label(action, statistics) for action in statistics["actions"]["top"]}
    assert ">thrust (spear)<" in (out / "statistics/report.html").read_text()
