import pytest

from wildworld_assets.stages.cores import share_cores


@pytest.mark.parametrize(
    ("sizes", "cores", "threads"),
    [
        ([5], 8, [8]),
        ([5] * 3, 1, [1] * 3),
        ([5] * 10, 2, [1] * 6 + [2] * 4),
        ([900] + [10] * 10, 4, [4, 1, 1, 2, 2, 2, 2, 2, 2, 2, 4]),
    ],
)
def test_a_dominant_session_and_the_last_ones_get_several_threads(sizes, cores, threads):
    assert share_cores(sizes, cores) == threads
