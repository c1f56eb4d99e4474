from itertools import combinations

import cv2
import numpy as np
import pytest
from scipy.linalg import sqrtm
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.wildbench.scenes import Scene
from wildworld_assets.errors import UsageError
from wildworld_assets.wildbench.metrics.perceptual import (
    NoImageModelError,
    frechet_distance,
    image_model,
    row_distance,
)
from wildworld_assets.wildbench.metrics.quality import psnr, ssim


def test_psnr_and_ssim_are_scikit_images():
    first = Scene().picture(0)
    pictures = first, Scene().picture(0.1), cv2.blur(first, (3, 3)), 255 - first, np.full_like(first, 250)
    wangs = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2, "data_range": 255}
    for one, other in combinations(pictures, 2):
        assert psnr(one, other) == pytest.approx(peak_signal_noise_ratio(one, other))
        assert ssim(one, other) == pytest.approx(structural_similarity(one, other, **wangs), abs=1e-4)
    assert (psnr(first, first), ssim(first, first)) == (100, pytest.approx(1))


def test_the_frechet_distance_is_the_textbooks():
    one, other = np.random.default_rng(0).normal(size=(2, 50, 4)) * [[[1, 2, 3, 4]], [[2, 2, 1, 1]]]
    a, b = np.cov(one.T), np.cov(other.T)
    expected = (
        np.square(one.mean(axis=0) - other.mean(axis=0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b)).real
    )
    assert frechet_distance(one, other) == pytest.approx(expected)
    assert frechet_distance(one[:2], one[:2] + 1) == pytest.approx(4)


@pytest.mark.parametrize("seed", range(5))
def test_leaving_out_any_video_makes_the_frechet_distance_worse(seed):
    features = np.random.default_rng(seed).normal(size=(2, 6, 3, 4)) + 2
    true, found = features / np.linalg.norm(features, axis=3, keepdims=True)
    found[0] = -true[0]
    whole = row_distance(true, found)
    for gone in range(6):
        without = row_distance(true, [None if place == gone else clip for place, clip in enumerate(found)])
        assert without["value"] > whole["value"]
        assert np.greater(without["curve"], whole["curve"]).all()
    assert row_distance(true, [None] * 6)["value"] == 4


def test_an_image_model_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    with pytest.raises(NoImageModelError, match="is off"):
        image_model()
    pytest.importorskip("transformers")
    monkeypatch.setenv("WILDWORLD_IMAGE_MODEL", str(tmp_path / "absent"))
    with pytest.raises(NoImageModelError, match="absent is no folder"):
        image_model()
    monkeypatch.setenv("WILDWORLD_IMAGE_MODEL", str(tmp_path))
    with pytest.raises(UsageError, match=r"config\.json"):
        image_model()
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(UsageError, match="must be a DINOv2"):
        image_model()
