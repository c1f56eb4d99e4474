"""The arrays of an NPZ or HDF5 file. Each one's size is known before it is read, and none is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.config.limits import MAX_ARRAY_BYTES, MAX_SHEET_COLUMNS, MIB, LimitError, mebibytes
from wildworld_assets.errors import CaptureError
from wildworld_assets.wording import did_you_mean, some_of

NPZ_SUFFIXES, HDF5_SUFFIXES = (".npz",), (".h5", ".hdf5", ".hdf")
_BLOCK_BYTES = 32 * MIB
# HDF5 does not say how long such rows are.
_RAGGED_ROWS_AT_ONCE = 256
_DAMAGE = (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Array:
    """As its header declares it."""

    file: str
    name: str
    """With `/` between HDF5's groups."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_blocks: Callable[[], Iterator[NDArray[Any]]]
    fault: str | None = None
    """Why it cannot be read, with the remedy."""

    @property
    def where(self) -> str:
        return f"the array {self.name} of {self.file}"

    @property
    def row_cells(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def holds_encoded_pictures(self) -> bool:
        """By its first row, which is read only if its rows are bytes."""
        if self.dtype.hasobject:
            # How h5py marks rows of any length.
            is_bytes = dict(self.dtype.metadata or {}).get("vlen") in [bytes, np.uint8]
        else:
            is_bytes = self.dtype.kind in "SV" or (self.dtype == np.uint8 and len(self.shape) == 2)
        if self.fault or not is_bytes or not (self.shape and self.shape[0]):
            return False
        return is_encoded_picture(bytes(next(self.blocks())[0]))

    def check(self) -> None:
        """Raises CaptureError if it cannot be read."""
        if self.fault:
            raise CaptureError(f"{self.where} {self.fault}")

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Its rows, some at a time."""
        self.check()
        if self.row_cells * self.dtype.itemsize > MAX_ARRAY_BYTES:
            raise LimitError(f"a row of {self.where}", mebibytes(MAX_ARRAY_BYTES))
        with _damage_errors(self.file):
            yield from self.read_blocks()

    def read(self) -> NDArray[Any]:
        if self.size_bytes > MAX_ARRAY_BYTES:
            raise LimitError(self.where, mebibytes(MAX_ARRAY_BYTES))
        blocks = list(self.blocks())
        if len(blocks) == 1:
            return blocks[0]
        return np.concatenate(blocks) if blocks else np.empty(self.shape, self.dtype)


def is_encoded_picture(content: bytes) -> bool:
    """By the mark with which PNG, JPEG and WebP start."""
    return content.startswith((b"\x89PNG", b"\xff\xd8\xff")) or content[8:12] == b"WEBP"


def is_array_file(file: str) -> bool:
    """Whether it is NPZ or HDF5, by its suffix."""
    return file.lower().endswith((*NPZ_SUFFIXES, *HDF5_SUFFIXES))


@contextmanager
def _damage_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        kind = "NPZ" if name.lower().endswith(NPZ_SUFFIXES) else "HDF5"
        raise CaptureError(f"{name} is not a whole {kind} file: {error}. Copy or write it again.") from error


def _rows_at_once(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, _BLOCK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))


def _npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _npy_blocks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[NDArray[Any]]:
    with archive.open(entry) as member:
        shape, is_fortran, dtype = _npy_header(member)
        if is_fortran or not shape:
            yield np.frombuffer(member.read(), dtype).reshape(shape or 1, order="F")
            return
        step, row_bytes = _rows_at_once(shape, dtype), math.prod(shape[1:]) * dtype.itemsize
        for start in range(0, shape[0], step):
            rows = min(step, shape[0] - start)
            yield np.frombuffer(member.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])


def _npy_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file: str) -> Array:
    with archive.open(entry) as member:
        shape, is_fortran, dtype = _npy_header(member)
        stored_bytes = entry.file_size - member.tell()
    fault = None
    if dtype.hasobject:
        fault = (
            "holds Python objects, which are never unpickled. Save it as numbers or text, with rows of one "
            "length."
        )
    elif stored_bytes != math.prod(shape) * dtype.itemsize or min(shape, default=0) < 0:
        fault = f"declares the shape {shape}, but holds {stored_bytes:,} bytes. Write the file again."
    elif is_fortran and stored_bytes > MAX_ARRAY_BYTES:
        fault = "is too large to read in Fortran's order. Save it with np.ascontiguousarray."
    name = entry.filename.removesuffix(".npy")
    return Array(file, name, shape, dtype, partial(_npy_blocks, archive, entry), fault)


def _hdf5_blocks(dataset: Any) -> Iterator[NDArray[Any]]:
    if not dataset.shape:
        yield np.array([dataset[()]])
        return
    step = _RAGGED_ROWS_AT_ONCE if dataset.dtype.hasobject else _rows_at_once(dataset.shape, dataset.dtype)
    if dataset.chunks and dataset.chunks[0] <= 16 * step:
        # Whole chunks, or each would be unpacked once for every block that it is in.
        step = math.ceil(step / dataset.chunks[0]) * dataset.chunks[0]
    for start in range(0, len(dataset), step):
        yield dataset[start : start + step]


def _hdf5_array(dataset: Any, name: str, file: str) -> Array:
    fault = None
    if dataset.is_virtual or dataset.external:
        fault = "is stored in another file, which is never opened. Write it into this one."
    elif dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > MAX_ARRAY_BYTES:
        fault = f"has chunks of over {mebibytes(MAX_ARRAY_BYTES)}. Write it with smaller ones."
    elif dataset.size and not dataset.id.get_storage_size():
        fault = "was declared, but never written. Write the file again, and close it."
    return Array(file, name, dataset.shape or (), dataset.dtype, partial(_hdf5_blocks, dataset), fault)


def _hdf5_arrays(file: Any, name: str, group: str) -> Iterator[Array]:
    import h5py

    def refused(path: str) -> Array:
        fault = "is a link to another file, which is never opened. Write it into this one."
        return Array(name, path, (), np.dtype(float), lambda: iter(()), fault)

    if group and not isinstance(file.get(group, getlink=True), h5py.HardLink):
        raise CaptureError(f"{name} has no group {group}. Copy or write it again.")
    top, links = file[group or "/"], list[tuple[str, Any]]()
    # A visit ends at the first answer that is not None.
    top.visititems_links(lambda *link: links.append(link) or len(links) > MAX_SHEET_COLUMNS or None)  # type: ignore[func-returns-value]
    if len(links) > MAX_SHEET_COLUMNS:
        raise LimitError(name, f"{MAX_SHEET_COLUMNS:,} arrays")
    for path, link in links:
        # A soft link only gives a second name, and may lead to an external one.
        if isinstance(link, h5py.ExternalLink):
            yield refused(path)
        elif isinstance(link, h5py.HardLink) and isinstance(dataset := top[path], h5py.Dataset):
            yield _hdf5_array(dataset, path, name)


@contextmanager
def open_arrays(file: BinaryIO, name: str, group: str = "") -> Iterator[dict[str, Array]]:
    """The file's arrays by name, none of them read yet. In HDF5, those under `group`."""
    if name.lower().endswith(NPZ_SUFFIXES):
        with _damage_errors(name):
            archive = zipfile.ZipFile(file)
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            if len(entries) > MAX_SHEET_COLUMNS:
                raise LimitError(name, f"{MAX_SHEET_COLUMNS:,} arrays")
            arrays = [_npy_array(archive, entry, name) for entry in entries]
        with archive:
            yield {array.name: array for array in arrays}
        return
    # Only here, since the loader's workers import this module.
    import h5py

    with _damage_errors(name):
        opened = h5py.File(file, "r")
    with opened:
        with _damage_errors(name):
            arrays = list(_hdf5_arrays(opened, name, group))
        yield {array.name: array for array in arrays}


def dotted(name: str) -> str:
    """An array's name as a column's: `obs/pos` is `obs.pos`."""
    return name.strip("/").replace("/", ".")


def named_array(arrays: dict[str, Array], name: str, file: str, key: str) -> Array:
    """The array that the description's `key` names."""
    if found := next((array for array in arrays.values() if dotted(array.name) == dotted(name)), None):
        return found
    raise CaptureError(
        f"{key} names the array {name}, which {file} lacks{did_you_mean(name, arrays)}. "
        f"It has {some_of(list(arrays), 20) or 'none'}. Correct {key}."
    )
