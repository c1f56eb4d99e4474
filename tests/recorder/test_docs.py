import re

from tests.support.commands import REPOSITORY, table, update
from wildworld_assets.sources.description import parse_session_spec


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_the_example_adapter_gives_a_kept_sample(tmp_path, monkeypatch, captures, out):
    monkeypatch.chdir(tmp_path)
    exec(examples("recording.md", "python")[-1], {})
    update(captures, out)
    assert table(out, "filtered_samples").select("frames", "kept").rows() == [(120, True)]


def test_the_obs_recipe_is_one_recording_with_three_panes():
    spec = parse_session_spec(examples("recording.md", "json")[0].encode())
    assert [stream.file for stream in spec.videos.values() if stream.crop] == ["screen.mkv"] * 3
