import pytest

from wildworld_assets.config.thresholds import load_thresholds, resolve_thresholds
from wildworld_assets.errors import UsageError


def loaded(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.yaml").write_text(text, encoding)
    return load_thresholds(tmp_path / "t.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_changes_only_what_it_names(tmp_path, encoding):
    thresholds = loaded(
        tmp_path, "filters:\r\n  min_frames: '40'\r\n  max_jump: 1e2\r\nalignment:\r\n", encoding
    )
    assert (thresholds.filters.min_frames, thresholds.filters.max_jump) == (40, 100)
    assert (thresholds.filters.max_gap_periods, thresholds.alignment.max_lag_ms) == (1.5, 45)


def test_an_empty_file_is_the_defaults_and_resolved_values_resolve_to_themselves(tmp_path):
    defaults = load_thresholds()
    assert loaded(tmp_path, "# nothing\n") == defaults == resolve_thresholds(defaults.model_dump(mode="json"))


def test_session_names_stay_as_typed(tmp_path):
    pins = loaded(tmp_path, "bench: {pinned_splits: {0042: test, no: train}}").bench.pinned_splits
    assert pins == {"0042": "test", "no": "train"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("filters: {min_frame: 3}", r"unknown key filters\.min_frame \(did you mean filters\.min_frames"),
        ("min_luma: 3", r"did you mean filters\.min_luma"),
        ("filters: {max_overlap: 30}", r"filters\.max_overlap is '30'"),
        ("filters: {min_frames: yes}", r"filters\.min_frames"),
        ("filters: {min_frames: 1.5}", r"filters\.min_frames"),
        ("filters: {max_jump: nan}", r"filters\.max_jump"),
        ("filters: {min_luma: 240}", "min_luma .* must be under max_luma"),
        ("filters: {on_defect: keep}", "on_defect"),
        ("alignment: {max_lag_ms: -1}", "max_lag_ms"),
        ("filters: 3", "filters is '3'"),
        ("- 1", "must hold sections"),
        ("filters: {min_luma: 1}\nfilters: {max_luma: 9}", "line 2: filters is set twice"),
        ("filters:\n\tmin_luma: 1", "line 2"),
        ("bench: {pinned_clips: [a-c0000001], excluded_clips: [a-c0000001]}", "both"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, named):
    with pytest.raises(UsageError, match=named):
        loaded(tmp_path, text)
