import pytest

from wildworld_assets.cli.bench_output import print_results
from wildworld_assets.wildbench.metrics.catalog import METRICS
from wildworld_assets.wildbench.results import summarise
from wildworld_assets.wildbench.tables import latex, markdown


def results_of(metrics, **rows):
    """Each row gives its clips' values, which stand for all these metrics."""
    clip = {"problems": [], "has_video": True, "judge_failures": 0, "verdicts": [1]}
    count = len(rows["true_video"])
    scores = {
        "manifest": {"hash": "0", "name": None, "clips": count, "size": [544, 960]},
        "clips": [{"half": "one_on_one", "segments": [{"category": None}]}] * count,
        "rows": {
            name: {
                "backends": dict.fromkeys(metrics, "mine"),
                "unavailable": {},
                "clips": [clip | {"values": dict.fromkeys(metrics, value)} for value in values],
                "frechet_distance": {"value": values[0] / 25, "curve": [0] * 10}
                if "frechet_distance" in metrics
                else None,
            }
            for name, values in rows.items()
        },
    }
    return summarise(scores | {"alignment": "first_frame", "agreement": None, "judge_outage": None})


@pytest.mark.parametrize(
    ("true", "frozen", "blind"),
    [
        ([60, 70, 80], [10, 20, 30], ["ate"]),
        ([10, 20, 30], [60, 70, 80], ["state_alignment"]),
        ([61, 71, 81], [60, 70, 80], ["ate"]),
        ([0, 90, 90], [20, 20, 20], ["ate", "state_alignment"]),
        ([90], [10], ["ate", "state_alignment"]),
    ],
)
def test_a_metric_tells_models_apart_only_if_the_true_video_wins_beyond_the_interval(true, frozen, blind):
    results = results_of(
        ["state_alignment", "ate", "motion_smoothness"], true_video=true, frozen_frame=frozen
    )
    assert results["cannot_tell_models_apart"] == blind
    assert ("State Alignment‡" in markdown(results)) == ("state_alignment" in blind)
    assert "cannot tell models apart on these clips" in latex(results)


@pytest.mark.parametrize(
    ("true", "frozen", "is_shown"),
    [
        ([58], [81], False),
        ([0, 90, 90, 0, 30], [20] * 5, False),
        ([0, 90, 90], [20] * 3, True),
        ([60] * 5, [20] * 5, True),
    ],
)
def test_a_metric_that_fails_on_the_true_video_gives_a_reason_and_no_number(true, frozen, is_shown):
    results = results_of(["state_alignment"], mine=true, true_video=true, frozen_frame=frozen)
    mine = results["models"]["mine"]
    found = [mine["metrics"], mine["by_half"]["one_on_one"], results["differences"][0]["metrics"]]
    assert [bool(metrics["state_alignment"]) for metrics in found] == [is_shown] * 3
    assert is_shown or f"and {frozen[0]:.2f}" in mine["unavailable"]["state_alignment"]


def test_five_models_fit_one_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = ["baseline", "camctrl", "skelctrl", "statectrl", "statectrl-autoregressive-2"]
    rows = {name: [9 + place, 10, 11] for place, name in enumerate([*names, "true_video", "frozen_frame"])}
    rows["true_video"] = rows["frozen_frame"]
    print_results(results_of(METRICS.keys() - {"ssim", "perceptual_distance"}, **rows), "report.html")
    lines = (text := capsys.readouterr().out).splitlines()
    assert (len(lines) < 30, max(map(len, lines)) <= 80) == (True, True)
    assert [text.count(name) for name in ("baseline", "statectrl-autoregressive-2")] == [1, 1]
    assert "MS motion smoothness, DD dynamic degree, AQ aesthetic quality, IQ image quality" in " ".join(
        lines
    )
    assert "Too few clips for a Fréchet distance: with 3" in text
