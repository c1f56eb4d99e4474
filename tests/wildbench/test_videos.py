import numpy as np
import pytest

from tests.support.captures import number_of, numbered_picture, write_video
from wildworld_assets.wildbench.videos import UnusableVideoError, read_pictures, sample_video


def video(tmp_path, frames, fps, suffix="mp4"):
    return write_video(tmp_path / f"v.{suffix}", map(numbered_picture, range(frames)), fps)


@pytest.mark.parametrize(("frames", "fps"), [(81, 16), (100, 16), (120, 24), (151, 30), (41, 8)])
def test_another_rate_is_resampled_by_time(tmp_path, frames, fps):
    path = video(tmp_path, frames, fps)
    shown = np.array([number_of(picture) for picture in read_pictures(path, sample_video(path), (72, 128))])
    assert np.abs(shown - np.minimum(np.arange(81) * fps / 16, frames - 1)).max() <= 0.5


def test_another_size_is_resized(tmp_path):
    path = video(tmp_path, 81, 16)
    last = list(read_pictures(path, sample_video(path), (144, 128)))[-1]
    assert (last.shape, number_of(last[::2])) == ((144, 128, 3), 80)


@pytest.mark.parametrize(
    ("frames", "fps", "suffix"), [(80, 16, "mp4"), (80, 16, "mkv"), (81, 24, "mp4"), (1, 16, "mp4")]
)
def test_a_video_that_ends_before_the_clip_is_short(tmp_path, frames, fps, suffix):
    with pytest.raises(UnusableVideoError, match=f"short: its last of {frames} frame"):
        sample_video(video(tmp_path, frames, fps, suffix))


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_was_cut_off_is_unreadable(tmp_path, share):
    path = video(tmp_path, 81, 16)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UnusableVideoError, match="unreadable"):
        sample_video(path)
