"""Decoded windows on a local disk, so that later epochs decode nothing. It loses no detail, and deletes nothing."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xxhash
from filelock import FileLock
from numpy.typing import NDArray

from wildworld_assets.storage.local import atomic_write, disk_errors

# Raise it when the same frames would be decoded or resized to other pixels.
_FORMAT = 1
_HEADER_BYTES = 128


@dataclass
class PictureCache:
    folder: Path
    most_bytes: float
    is_full: bool = False

    def get(self, made_from: object, decode: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        path = self.folder / f"{_FORMAT}-{xxhash.xxh3_128_hexdigest(orjson.dumps(made_from))}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path))
        pictures = decode()
        if not self.is_full:
            self._add(path, pictures)
        return pictures

    def _add(self, path: Path, pictures: NDArray[Any]) -> None:
        """Nothing is evicted: in a shuffled epoch no window is likelier to come than those that are here."""
        with disk_errors("write", path), FileLock(self.folder / "cache.lock"):
            used = sum(file.stat().st_size for file in os.scandir(self.folder) if file.name.endswith(".npy"))
            if used + pictures.nbytes + _HEADER_BYTES > self.most_bytes:
                self.is_full = True
                warnings.warn(
                    f"{self.folder} is full, so other windows are decoded each time. Raise cache_gb.",
                    stacklevel=2,
                )
                return
            with (
                atomic_write(path, self.folder / "partial", sync=False) as scratch,
                scratch.open("wb") as file,
            ):
                np.save(file, pictures)
