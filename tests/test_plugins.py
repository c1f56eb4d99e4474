import subprocess
import sys

import av
import polars as pl
import pytest

from tests.support.captures import make_capture, numbered_picture, write_video
from tests.support.commands import (
    code_blocks,
    document,
    run_commands_of,
    table,
    update,
    wildworld,
    write_times,
)
from tests.support.steps import actions, step_rows, step_session

RULE = """
from wildworld_assets import rule


@rule(version={version})
def dodging(ticks, *, motion_id: int = 7):
    return {answer}
"""
HELD_OUT = "replay-0"
TRIM = {"filters": {"on_defect": "trim", "min_frames": 10}}


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    def write(version=1, answer='ticks["motion_id"] == motion_id', text=RULE):
        (path := tmp_path / "mine.py").write_text(text.format(version=version, answer=answer))
        monkeypatch.setenv("WILDWORLD_PLUGINS", str(path))
        return path

    return write


@pytest.mark.parametrize("columns", [None, ["lives", "reward", "extra.luma", "room"]])
def test_a_rule_has_the_logs_extras_as_plain_columns(captures, out, plugin, columns):
    extras = {"lives": 3 - pl.col("step") // 20, "reward": pl.col("r"), "luma": -1, "room": pl.lit("hall")}
    step_session(captures / "s", step_rows(actions("id", 60)).with_columns(**extras), fields={"action": "a"})
    condition = "(pl.col('lives') == 2) & (pl.col('reward') > 30) & (pl.col('extra.luma') < 0)"
    answer = f"ticks.select({condition} & (pl.col('room') == 'hall')).to_series()"
    plugin(answer=answer, text="import polars as pl" + RULE.replace("{version}", f"1, columns={columns}"))
    update(captures, out, TRIM)
    assert table(out, "filtered_samples").filter(kept=False)["first_tick", "last_tick"].rows() == [(30, 39)]


@pytest.mark.slow
def test_the_examples_in_the_docs_work(captures, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("\n".join(code_blocks("docs/extending.md", "python")))
    make_capture(captures / "dodges", 120)
    # This name is held out by the default thresholds.
    (replay := captures / HELD_OUT).mkdir()
    write_video(replay / "screen.mp4", (numbered_picture(step, grey=150) for step in range(160)))
    (replay / "replay.txt").write_text("".join(f"{step / 10}\n" for step in range(160)))
    _, what_if, *_ = run_commands_of("docs/extending.md")
    assert table(out, "filtered_samples", "dodges")["reasons"].to_list() == [
        ["duration"],
        ["dodging", "duration"],
    ]
    assert "motion_id=3" in what_if.stdout
    assert table(out, "engine_states", HELD_OUT)["player_pos"][10].to_list() == [1, 0, 0]
    assert table(out, "segment_captions").select("caption", "source").rows() == [
        ("Motion None in bright light.", "terse")
    ]
    rows = document(out, "bench_results/results.json")["references"]
    assert (
        0
        == rows["true_video"]["metrics"]["pixel_error"]["value"]
        < rows["frozen_frame"]["metrics"]["pixel_error"]["value"]
    )
    assert pl.read_parquet(out / "caption_sheet/captions.parquet").height == 1

    def computed():
        sessions = wildworld("run", captures, "--out", out, "--plugin", "mine.py", "--json").json["sessions"]
        return {name: session["computed"][-1:] for name, session in sessions.items()}

    assert computed() == {"dodges": [], HELD_OUT: []}
    make_capture(captures / "dodges", 100)
    assert computed() == {"dodges": ["longest_sample"], HELD_OUT: []}


def test_a_rule_trims_is_counted_and_follows_its_version_and_settings(captures, out, plugin, monkeypatch):
    make_capture(captures / "a", 160)
    update(captures, out, TRIM)
    monkeypatch.delattr(av, "open")
    plugin()
    assert update(captures, out, TRIM)["a"].computed[0] == "filtered_samples"
    assert table(out, "filtered_samples").select("first_tick", "reasons").rows() == [
        (0, []),
        (80, ["dodging"]),
        (120, []),
    ]
    assert table(out, "sample_defects").select("reason", "first_tick", "last_tick").rows() == [
        ("dodging", 80, 119)
    ]
    loss = {loss["reason"]: loss["frames"] for loss in document(out, "statistics/statistics.json")["loss"]}
    assert loss["dodging"] == 40
    assert update(captures, out, TRIM | {"rules": {"dodging": {"motion_id": "7"}}})["a"].computed == []
    plugin(version=2)
    assert update(captures, out, TRIM)["a"].computed == ["filtered_samples", "sample_defects"]
    update(captures, out, TRIM | {"rules": {"dodging": {"motion_id": "3"}}})
    assert table(out, "sample_defects")["first_tick"].to_list() == [40]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ('ticks["nothing"]', "line 7) raised ColumnNotFoundError"),
        ('ticks["luma"]', "line 5) gave Series of Float64, but must give 100 booleans"),
        ('ticks["luma"].head(3) > 0', "gave 3 flags, but must give 100"),
        ("None", "gave NoneType"),
    ],
)
def test_a_faulty_rule_is_named_and_retires_nothing(captures, out, plugin, answer, said):
    make_capture(captures / "a")
    update(captures, out)
    before, path = write_times(out), plugin(answer=answer)
    error = update(captures, out)["a"].error
    assert error.startswith(f"the rule dodging ({path}, line ")
    assert said in error
    assert write_times(out) == before


def test_without_its_plugin_an_output_is_left_alone_until_that_is_dropped(captures, out, plugin, monkeypatch):
    make_capture(captures / "a")
    plugin()
    update(captures, out)
    monkeypatch.delenv("WILDWORLD_PLUGINS")
    before = write_times(out)
    for command in (("run", captures), ("export", "release"), ("what-if",), ("bench", "inputs")):
        finished = wildworld(*command, "--out", out)
        assert (finished.status, "the rule dodging" in finished.stderr) == (2, True)
    assert write_times(out) == before
    assert wildworld("run", captures, "--out", out, "--drop-plugin", "dodging").status == 0
    assert table(out, "filtered_samples")["kept"].to_list() == [True]
    assert wildworld("what-if", "--out", out).status == 0


@pytest.mark.parametrize(
    ("text", "thresholds", "said"),
    [
        ("\n\nimport nothing_of_the_kind", "", "mine.py, line 3 cannot be loaded: ModuleNotFoundError"),
        ("def broken(:", "", "mine.py, line 1 cannot be loaded: SyntaxError"),
        (RULE.replace("dodging", "luma"), "", "has a name of ours"),
        (RULE, "rules: {dodgin: {motion_id: 3}}", "dodgin (did you mean dodging?)"),
        (RULE, "rules: {dodging: {motion: 3}}", "unknown key motion (did you mean motion_id?)"),
        (RULE, "rules: {dodging: {motion_id: many}}", "motion_id is 'many'"),
    ],
)
def test_wrong_plugins_and_settings_change_nothing(captures, out, tmp_path, plugin, text, thresholds, said):
    make_capture(captures / "a", 5)
    plugin(text=text)
    (tmp_path / "thresholds.yaml").write_text(thresholds)
    finished = wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "thresholds.yaml")
    assert (finished.status, out.exists()) == (2, False)
    assert said in " ".join(finished.stderr.split())


def test_an_exporter_replaces_only_its_own_files(captures, out, plugin):
    make_capture(captures / "a")
    update(captures, out)
    text = "from wildworld_assets import exporter\n@exporter(version=1)\ndef notes(dataset, folder):\n    {answer}"
    plugin(text=text, answer='(folder / "first.txt").write_text("1")')
    assert wildworld("export", "notes", "--out", out).status == 0
    (out / "notes/mine.txt").write_text("mine")
    for answer, said in (
        ("1 / 0", "line 4) raised ZeroDivisionError"),
        ('(folder / "mine.txt").touch()', "in the way"),
    ):
        plugin(text=text, answer=answer)
        assert said in wildworld("export", "notes", "--out", out).stderr
    plugin(text=text, answer='(folder / "second.txt").write_text("2")')
    assert wildworld("export", "notes", "--out", out).status == 0
    assert {path.name for path in (out / "notes").iterdir()} == {"index.json", "mine.txt", "second.txt"}
    assert wildworld("export", "nodes", "--out", out).status == 2


def test_an_installed_package_is_found_by_its_entry_point(tmp_path):
    (tmp_path / "theirs.py").write_text(RULE.format(version=1, answer="None"))
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wildworld]\ntheirs = theirs\n")
    program = "import sys\nfrom wildworld_assets.plugins import loaded\n"
    program += "print(*loaded().plugins, 'dagster' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
        == "the rule dodging False\n"
    )


def test_the_command_gives_its_version_and_plain_help():
    assert wildworld("--version").stdout.startswith("wildworld 0.")
    for command in (("run",), ("demo",), ("record", "doom"), ("export", "clips"), ("bench", "score")):
        assert "<bool>" not in wildworld(*command, "--help").stdout
