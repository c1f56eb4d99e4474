"""All that a model is given for one video."""

import io
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.exports.clip_states import Arrays
from wildworld_assets.storage import Store, open_store
from wildworld_assets.video.encoding import Size
from wildworld_assets.wildbench.videos import UnusableVideoError, read_pictures, sample_video
from wildworld_assets.wording import did_you_mean, listed

T = TypeVar("T")
Pictures = NDArray[np.uint8]
DAMAGED = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
"""What `read_arrays` raises."""


def stretched(pictures: Iterable[Pictures], size: Size) -> Pictures:
    """The pictures resized to this height and width, as one array."""

    def resized(picture: Pictures) -> NDArray[Any]:
        method = cv2.INTER_AREA if picture.shape[1] > size[1] else cv2.INTER_CUBIC
        return cv2.resize(picture, size[::-1], interpolation=method)

    return np.stack(list(map(resized, pictures)))


def read_arrays(path: Path | io.BytesIO) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


def _read_picture(path: Path) -> Pictures:
    if (picture := cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) is None:
        raise ValueError("it is not a picture")
    return np.asarray(picture, np.uint8)


def _read(folder: Store, file: str, parse: Callable[[Path], T]) -> T:
    if not folder.info(file):
        raise UsageError(
            f"there is no file {folder.uri(file)}. `wildworld bench inputs` writes a clip's files."
        )
    try:
        with folder.local_file(file) as path:
            return parse(path)
    except (*DAMAGED, UnusableVideoError) as error:
        raise StorageError(f"{folder.uri(file)} is damaged: {error}.") from error


@dataclass(frozen=True)
class Conditions:
    """Each but the first two has 81 frames. A method reads those that it takes, and ignores the rest."""

    first_frame: Pictures
    """RGB, of any size."""
    prompt: str = ""
    camera: CameraTrack | None = None
    skeleton: Pictures | None = None
    state: Arrays | None = None
    """As in state.npz."""
    inputs: Arrays | None = None
    """As in inputs.npz."""

    @classmethod
    def read(cls, clip_folder: str | Path, only: Collection[str] = ("camera", "skeleton", "state")) -> Self:
        """From a folder that `wildworld bench inputs` wrote. The true video is not opened."""
        folder = open_store(clip_folder)
        first_frame = _read(folder, "first_frame.png", _read_picture)
        size = (first_frame.shape[0], first_frame.shape[1])
        readers: dict[str, tuple[str, Callable[[Path], Any]]] = {
            "camera": ("camera.txt", lambda path: CameraTrack.from_pose_file(path.read_text(), size)),
            "skeleton": (
                "skeleton.mp4",
                lambda path: np.stack([*read_pictures(path, sample_video(path), size)]),
            ),
            "state": ("state.npz", read_arrays),
        }
        found = {name: _read(folder, *readers[name]) for name in only}
        if "state" in only and folder.info("inputs.npz"):
            found["inputs"] = _read(folder, "inputs.npz", read_arrays)
        return cls(
            first_frame, _read(folder, "prompt.txt", lambda path: path.read_text("utf-8")).strip(), **found
        )

    def edited(self, role: str, *, from_frame: int = 0, **values: Any) -> Self:
        """A copy in which each `player`, `companion` or `monster` has these values from a frame on."""
        if self.state is None:
            raise UsageError("these conditions hold no state to edit.")
        state = {name: array.copy() for name, array in self.state.items()}
        discrete, continuous = (state[f"entity_{kind}_names"].tolist() for kind in ("discrete", "continuous"))
        tokens = state["entity_discrete"].astype(object)
        roles = tokens[..., discrete.index("role")]
        chosen = (roles == role) & (np.arange(len(roles)) >= from_frame)[:, None]
        if not chosen.any():
            there = listed(sorted({*roles.ravel()} - {""}) or ["nobody"])
            raise UsageError(f"there is no {role} from frame {from_frame} on. The clip has {there}.")
        for name, value in values.items():
            if name in discrete and isinstance(value, str):
                tokens[chosen, discrete.index(name)] = value
            elif name in continuous and not isinstance(value, str) and np.isfinite(value):
                state["entity_continuous"][chosen, continuous.index(name)] = value
                state["entity_mask"][chosen, continuous.index(name)] = True
            elif name in (fields := [*discrete, *continuous]):
                raise UsageError(f"{name} takes {'text' if name in discrete else 'a number'}, not {value!r}.")
            else:
                raise UsageError(
                    f"there is no field {name}{did_you_mean(name, fields)}. There are {listed(fields)}."
                )
        return replace(self, state=state | {"entity_discrete": tokens.astype(str)})
