"""Where the characters and monsters are in the sketch, and how a skeleton video puts them there."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wildworld_assets.model.canvas import CELLS_PER_LATENT, LEARNING_GAIN, bell, cell_centres, latent_means
from wildworld_assets.model.codecs import signed
from wildworld_assets.model.conditions import Pictures
from wildworld_assets.model.presets import Settings
from wildworld_assets.model.state_encoder import Batch

# The first frame's scenery is trusted only well clear of a body.
_MARGIN = 3.5
_HUES = 24


@dataclass(frozen=True)
class Bodies:
    """Each is (batch, latent frames, channels, rows, columns)."""

    density: Tensor
    colours: Tensor
    features: Tensor

    @property
    def cover(self) -> Tensor:
        return 1 - (-self.density.clamp(max=20)).exp()

    @property
    def is_scenery(self) -> Tensor:
        """In the first frame, from 0 to 1."""
        return (-(_MARGIN * self.density[:, 0]).clamp(max=20)).exp()


def bone_tensors(settings: Settings, skeleton: Pictures, first_frame: Pictures) -> Batch:
    """How much of each cell the bones of each hue cover, and the first frame's colour under those bones."""
    rows, columns = settings.grid(CELLS_PER_LATENT)
    hsv = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2HSV_FULL) for picture in skeleton])
    # Fainter pixels are a video codec's noise.
    pixels = frames, ys, xs = np.nonzero(hsv[..., 2] > 24)
    hues, strengths = hsv[pixels][:, 0].astype(int) * _HUES // 256, hsv[pixels][:, 2] / 255
    bones = np.zeros((len(skeleton), _HUES, rows, columns), np.float32)
    cells = (frames, hues, ys * rows // settings.height, xs * columns // settings.width)
    np.add.at(bones, cells, strengths * rows * columns / (settings.height * settings.width))
    under = np.zeros((_HUES, *settings.size), np.float32)
    first = frames == 0
    under[hues[first], ys[first], xs[first]] = strengths[first] ** 2
    weights, picture = torch.from_numpy(under).flatten(1), signed(first_frame).flatten(1).T
    # A hue that the first frame lacks gets the colour of all its bodies.
    weights = weights + 0.3 * functional.normalize(weights.sum(0) + 1e-6, 1, 0)
    return {
        "bones": latent_means(torch.from_numpy(bones)[None], settings.frames_per_latent)[0],
        "bone_colours": functional.normalize(weights, 1, 1) @ picture,
    }


class Flesh(nn.Module):
    """Spreads each hue's bones by a learned amount, in the colour that they had in the first frame."""

    def __init__(self) -> None:
        super().__init__()
        # Logarithms of the radius, as a share of the picture's height, and of the density.
        self.sizes = nn.Parameter(torch.tensor([0.025, 4]).log().repeat(_HUES, 1) / LEARNING_GAIN)

    def forward(self, batch: Batch) -> Bodies:
        bones, (radii, densities) = batch["bones"], (LEARNING_GAIN * self.sizes).exp().split(1, 1)
        rows = bones.shape[3]
        down, across = (
            functional.normalize(bell(cell_centres(cells, bones), radii * rows / cells, cells), 1, 2)
            for cells in bones.shape[3:]
        )
        layers = torch.einsum("bfhyx,hwx->bfhyw", bones, across)
        layers = torch.einsum("bfhyw,hvy->bfhvw", layers, densities[..., None] * down)
        paint = functional.pad(batch["bone_colours"], (1, 0), value=1.0)
        density, painted = torch.einsum("bfhyx,bhc->bfcyx", layers, paint).split([1, 3], 2)
        return Bodies(density, painted / (density + 1e-4), density[:, :, :0])
