import json
import shutil

import numpy as np
import pytest

from tests.support.commands import (
    SHARED,
    needs_shared,
    update,
    wildworld,
)
from wildworld_assets import open_dataset
from wildworld_assets.dataset.depth_scale import fit_depth_scale
from wildworld_assets.errors import UsageError


def test_only_linear_depth_gets_a_scale():
    rng = np.random.default_rng(0)
    distances = rng.uniform(3, 30, 600)
    hidden = np.where(rng.random(600) < 0.3, rng.uniform(0.1, 0.9, 600), 1)
    assert fit_depth_scale(distances, np.rint(distances * hidden / 0.2) + 0.01).scale == pytest.approx(
        0.2, rel=0.01
    )
    for codes in (700 / distances, 40 * np.log(distances), 40 * np.sqrt(distances)):
        assert fit_depth_scale(distances, codes).verdict.startswith("no single scale fits")
    assert fit_depth_scale(distances[:9], distances[:9]).verdict.startswith("cannot tell")


@needs_shared
def test_a_removed_scale_is_fitted_and_applied_by_the_loader(captures, out):
    folder = shutil.copytree(
        SHARED / "conformance/captures/clean", captures / "s", copy_function=shutil.copyfile
    )
    spec = json.loads((folder / "session.json").read_text())
    scale = spec["depth"].pop("scale")
    (folder / "session.json").write_text(json.dumps(spec))
    update(captures, out)

    def depth(kind):
        return open_dataset(out).windows(frames=2, size=None, split=None, depth=kind)[0]["depth"]

    with pytest.raises(UsageError, match="fit-depth"):
        depth("world")
    assert wildworld("fit-depth", "--out", out, "--json").json["sessions"]["s"]["scale"] == pytest.approx(
        scale, rel=0.05
    )
    np.testing.assert_allclose(depth("world"), depth(True) * scale, rtol=0.05)
