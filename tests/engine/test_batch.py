import pytest

from wildworld_assets.engine.batch import share_cores


@pytest.mark.parametrize(
    ("sizes", "cores", "threads"),
    [
        ([5], 8, [8]),
        ([5] * 3, 1, [1] * 3),
        ([5] * 10, 2, [1] * 10),
        ([5] * 9, 2, [1] * 5 + [2] * 4),
        ([900] + [10] * 10, 4, [4, 1, 1, 2, 2, 2, 2, 2, 2, 2, 4]),
    ],
)
def test_sessions_get_several_threads_only_where_a_core_would_be_idle(sizes, cores, threads):
    assert share_cores(sizes, cores) == threads
