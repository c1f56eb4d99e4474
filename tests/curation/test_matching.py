import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from tests.support.commands import SHARED, needs_shared
from wildworld_assets.curation.alignment import TooManyCandidatesError, match

LAG, LEAD = 45, 15
times = st.lists(st.integers(0, 300), max_size=14)


def matched(ticks, stamps, *, lag=LAG, lead=LEAD, reward=None):
    """The offsets of the pairs, once the pairs are seen to be legal."""
    ticks, stamps = np.array(ticks, np.int64), np.array(stamps, np.int64)
    tick_places, frame_places = match(ticks, stamps, max_lag_us=lag, max_lead_us=lead, reward_us=reward)
    offsets = stamps[frame_places] - ticks[tick_places]
    assert (np.diff(tick_places) > 0).all()
    assert (np.diff(frame_places) > 0).all()
    assert ((-lag <= offsets) & (offsets <= lead)).all()
    return np.abs(offsets), tick_places.tolist(), frame_places.tolist()


def dense_best(ticks, stamps, reward):
    best = np.zeros((len(ticks) + 1, len(stamps) + 1), np.int64)
    for i, tick in enumerate(ticks):
        for j, stamp in enumerate(stamps):
            paired = best[i, j] + reward - abs(stamp - tick) if -LAG <= stamp - tick <= LEAD else 0
            best[i + 1, j + 1] = max(best[i, j + 1], best[i + 1, j], paired)
    return best[-1, -1]


@settings(max_examples=300)
@given(times, times, st.booleans(), st.none() | st.integers(1, 120))
def test_equals_a_dense_solver_whether_or_not_times_rise(ticks, stamps, rising, reward):
    if rising:
        ticks, stamps = sorted(ticks), sorted(stamps)
    offsets, _, _ = matched(ticks, stamps, reward=reward)
    assert ((reward or 10**6) - offsets).sum() == dense_best(ticks, stamps, reward or 10**6)


def assert_equals_scipy(ticks, stamps, lag, lead):
    """With rising times, uncrossing two pairs never costs, so keeping the order loses nothing."""
    offsets = np.subtract.outer(stamps, ticks)
    allowed = (-lag <= offsets) & (offsets <= lead)
    found, _, _ = matched(ticks, stamps, lag=lag, lead=lead)
    assert len(found) == (maximum_bipartite_matching(csr_array(allowed)) >= 0).sum()
    best = linear_sum_assignment(np.where(allowed, np.abs(offsets), 10**9))
    assert found.sum() == np.abs(offsets[best][allowed[best]]).sum()


@given(times.filter(len), times.filter(len))
def test_equals_scipy_when_times_rise(ticks, stamps):
    assert_equals_scipy(sorted(ticks), sorted(stamps), LAG, LEAD)


@needs_shared
def test_equals_scipy_on_a_real_camera():
    def read(name):
        lines = (SHARED / "real/timestamps" / name).read_text().splitlines()
        return [int(line.split()[0].replace(".", "")) for line in lines if line[:1].isdigit()]

    assert_equals_scipy(read("fr1_xyz_depth.txt"), read("fr1_xyz_rgb.txt"), 45_000, 15_000)


@given(times, st.lists(st.sampled_from([20, 60, 100, 140]), max_size=10))
def test_no_earlier_frame_with_the_same_stamp_is_passed_over(ticks, stamps):
    _, _, frames = matched(ticks, stamps)
    for before, frame in zip([-1, *frames], frames, strict=False):
        assert stamps[frame] not in stamps[before + 1 : frame]


@pytest.mark.parametrize(("stamp", "pairs"), [(54, 0), (55, 1), (115, 1), (116, 0)])
def test_the_window_includes_both_ends(stamp, pairs):
    assert len(matched([100], [stamp])[0]) == pairs


def test_a_reward_cuts_at_a_drop_that_a_spare_frame_would_hide():
    ticks = [33 * step for step in range(40)]
    stamps = [33 * step for step in [*range(5), 4, *range(5, 30), *range(31, 40)]]
    assert len(matched(ticks, stamps)[1]) == 40
    offsets, kept_ticks, _ = matched(ticks, stamps, reward=100)
    assert (offsets.sum(), set(range(40)) - set(kept_ticks)) == (0, {30})


def test_frozen_clocks_are_refused():
    assert len(matched([0] * 64, [0] * 64)[0]) == 64
    with pytest.raises(TooManyCandidatesError):
        matched([0] * 65, [0] * 65)
