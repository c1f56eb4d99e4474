"""Each training window's latents and conditions, made once and kept in OUT/latents."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.skeleton import skeleton_pictures
from wildworld_assets.engine.command import Observer
from wildworld_assets.engine.output import LATENTS
from wildworld_assets.errors import StorageError
from wildworld_assets.exports.clip_states import Arrays, state_arrays
from wildworld_assets.hashing import digest
from wildworld_assets.model.batches import Example
from wildworld_assets.model.codecs import Codec
from wildworld_assets.model.conditions import DAMAGED, read_arrays, stretched
from wildworld_assets.storage import Store
from wildworld_assets.tables import curation as tables
from wildworld_assets.versions.frozen import FrozenOutput

_CODE_VERSION = 2
_PICTURE_SETTINGS = {"height", "width", "codec", "codec_weights"}
_PICTURE_SETTINGS |= {"latent_channels", "frames_per_latent", "pixels_per_latent"}
_SETTINGS_OF = {
    "video": _PICTURE_SETTINGS,
    "skeleton": _PICTURE_SETTINGS,
    "prompt": {"codec", "codec_weights", "text_width", "text_tokens"},
    "camera": {"height", "width"},
    "state": set(),
}
_SOURCE_TABLES = (tables.QR_TIMESTAMPS, tables.ENGINE_STATES, tables.PLAYER_INPUTS, tables.DEPTH_SCALES)
_DECODED_BYTES = 2**26
# From this height up, a bone's thickness is in proportion, as it is in the benchmark's skeleton videos.
_SKELETON_ROWS = 256


@dataclass(frozen=True)
class Window:
    session: str
    sample_start: int
    ticks: NDArray[np.int64]
    prompt: str


def _halves(tensors: Example) -> Arrays:
    return {name: tensor.half().numpy() for name, tensor in tensors.items()}


class LatentCache:
    """A window has parts: `video`, `prompt`, `camera`, `skeleton` and `state`. Methods and versions share them."""

    def __init__(self, store: Store, version: FrozenOutput, codec: Codec) -> None:
        self._store, self._version, self.codec = store, version, codec
        self._cache_keys = {
            part: [_CODE_VERSION, codec.settings.model_dump(include=names)]
            for part, names in _SETTINGS_OF.items()
        }
        self._cache_keys["skeleton"].append(version.thresholds.clips.all_bones)

    def _folder(self, part: str) -> str:
        return f"{LATENTS}/{part}-{digest(self._cache_keys[part])}"

    def _file(self, part: str, window: Window) -> str:
        if part == "prompt":
            return f"{digest(window.prompt)}.npz"
        session = self._version.manifest["sessions"][window.session]
        sources = [
            session["description"],
            [file.get("hash") for file in session["files"].values()],
            [session["tables"].get(table.name) for table in _SOURCE_TABLES],
        ]
        return f"{digest([sources, window.ticks.tolist(), part == 'state' and window.sample_start])}.npz"

    def read(self, part: str, window: Window) -> Arrays:
        key = f"{self._folder(part)}/{self._file(part, window)}"
        try:
            return read_arrays(io.BytesIO(self._store.read(key)))
        except (FileNotFoundError, *DAMAGED) as error:
            raise StorageError(
                f"{self._store.uri(key)} is missing or damaged. Delete it, and train again."
            ) from error

    def camera(self, window: Window) -> CameraTrack:
        arrays = self.read("camera", window)
        return CameraTrack(arrays["intrinsics"], arrays["camera_to_world"], self.codec.settings.size)

    def state(self, window: Window) -> tuple[Arrays, Arrays]:
        """With the inputs."""
        arrays = self.read("state", window)
        return arrays, {
            name.removeprefix("inputs."): a for name, a in arrays.items() if name.startswith("inputs.")
        }

    def fill(
        self,
        part: str,
        windows: Sequence[Window],
        footage_of: Callable[[str], SessionFootage],
        observer: Observer,
    ) -> int:
        """Gives the number of files that had to be made. `windows` are in the order of their ticks."""
        folder = self._folder(part)
        present = self._store.files(folder)
        missing = {file: window for window in windows if (file := self._file(part, window)) not in present}
        if missing:
            observer.frames_expected(f"encoding {part}", len(missing) * CLIP_FRAMES)
        for group in self._groups(list(missing.values())):
            made = getattr(self, f"_{part}")(footage_of(group[0].session), group)
            for window, arrays in zip(group, made, strict=True):
                with (
                    self._store.writing(f"{folder}/{self._file(part, window)}") as path,
                    path.open("wb") as opened,
                ):
                    (np.savez_compressed if part in ("state", "skeleton") else np.savez)(opened, **arrays)
                observer.frames_done(f"encoding {part}", CLIP_FRAMES)
        return len(missing)

    def _groups(self, windows: Sequence[Window]) -> Iterator[list[Window]]:
        """Windows of one sample that are decoded together, so that an overlap is decoded once."""
        height, width = self.codec.settings.size
        most_ticks = _DECODED_BYTES // (3 * height * width)
        for _, of_sample in groupby(windows, lambda window: (window.session, window.sample_start)):
            group: list[Window] = []
            ticks: set[int] = set()
            for window in of_sample:
                if group and len(ticks.union(window.ticks.tolist())) > most_ticks:
                    yield group
                    group, ticks = [], set()
                group.append(window)
                ticks.update(window.ticks.tolist())
            yield group

    @staticmethod
    def _joined(group: Sequence[Window]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        """All the ticks, and each window's indices among them."""
        ticks, indices = np.unique([window.ticks for window in group], return_inverse=True)
        return ticks, indices.reshape(len(group), CLIP_FRAMES)

    def _prompt(self, _: SessionFootage, group: Sequence[Window]) -> Iterator[Arrays]:
        return (_halves({"text": self.codec.encode_prompt(window.prompt)}) for window in group)

    def _video(self, footage: SessionFootage, group: Sequence[Window]) -> Iterator[Arrays]:
        ticks, windows = self._joined(group)
        pictures = footage.rgb(ticks, self.codec.settings.size)
        for indices in windows:
            masked = self.codec.encode_masked(pictures[indices[0]])
            yield _halves({"masked": masked, "latents": self.codec.encode(pictures[indices])})

    def _skeleton(self, footage: SessionFootage, group: Sequence[Window]) -> Iterator[Arrays]:
        (ticks, windows), (height, width) = self._joined(group), self.codec.settings.size
        zoom, states = -(-_SKELETON_ROWS // height), footage.states(ticks)
        camera = footage.camera(states, (zoom * height, zoom * width))
        surfaces = None if self._version.thresholds.clips.all_bones else footage.surfaces(ticks, camera.size)
        drawn = skeleton_pictures(states, camera, footage.capture.spec.skeleton_edges, surfaces)
        pictures = stretched(drawn, (height, width))
        for indices in windows:
            yield _halves({"skeleton": self.codec.encode_skeleton(pictures[indices])})

    def _camera(self, footage: SessionFootage, group: Sequence[Window]) -> Iterator[Arrays]:
        ticks, windows = self._joined(group)
        camera = footage.camera(footage.states(ticks), self.codec.settings.size)
        for indices in windows:
            yield {
                "intrinsics": camera.intrinsics[indices],
                "camera_to_world": camera.camera_to_world[indices],
            }

    def _state(self, footage: SessionFootage, group: Sequence[Window]) -> Iterator[Arrays]:
        game, start_us = footage.capture.spec.game, int(footage.times_us([group[0].sample_start])[0])
        for window in group:
            state = state_arrays(footage.states(window.ticks, extras=True), game=game, start_us=start_us)
            inputs = (
                footage.inputs_file(window.ticks, CLIP_FPS) if footage.input_names or footage.steps else {}
            )
            yield state | {f"inputs.{name}": array for name, array in inputs.items()}
