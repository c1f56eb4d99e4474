"""Pictures that are not in a video: numbered files in a folder, or a column of pixels or encoded pictures."""

import io
import math
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray
from PIL import Image, ImageOps

from wildworld_assets.config.limits import (
    MAX_ARRAY_BYTES,
    MAX_PICTURES,
    MAX_SIDE_PIXELS,
    LimitError,
    mebibytes,
)
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.arrays import Array, is_array_file, is_encoded_picture, named_array, open_arrays
from wildworld_assets.sources.capture import Capture
from wildworld_assets.video.encoding import VideoWriter, lossless_rgb
from wildworld_assets.wording import did_you_mean, some_of

Picture = NDArray[np.uint8]
PARQUET_SUFFIXES = (".parquet", ".pq")
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM", "TGA")
_ROWS_AT_ONCE = 16
_SMALLEST_GUESSED_SIDE = 16
# Of a code. Dividing by 255 in float16 and multiplying again comes this near.
_ROUNDING = 0.13


@dataclass(frozen=True)
class Pictures:
    """They can be gone through once, while their file is open."""

    count: int
    values: Iterator[Any]
    """Each an array of pixels, or the bytes of an encoded picture."""
    where: Callable[[int], str]
    """What messages call the picture at this place."""

    def __iter__(self) -> Iterator[Picture]:
        """`(height, width, 3)` RGB, all of one size."""
        size = None
        for place, value in enumerate(self.values):
            picture = as_rgb(value, self.where(place))
            if (size := size or picture.shape) != picture.shape:
                raise CaptureError(
                    f"{self.where(place)} is {picture.shape[1]}×{picture.shape[0]}, but those before it are "
                    f"{size[1]}×{size[0]}. Give each size a session of its own."
                )
            yield picture
        if size is None:
            raise CaptureError(f"{self.where(0)} is missing: there is no picture at all. Record it again.")


def _check_sides(sides: Sequence[int], where: str) -> None:
    if max(sides, default=0) > MAX_SIDE_PIXELS:
        raise LimitError(where, f"{MAX_SIDE_PIXELS:,} pixels a side")


def _decoded(content: bytes, where: str) -> Picture:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        _check_sides(image.size, where)
        # Pillow would cut 16-bit colour down to 8 without a word.
        if image.mode.startswith(("I", "F")) or (image.format == "PNG" and content[24] > 8):
            raise CaptureError(f"{where} has more than 8 bits a channel. Convert the pictures to 8.")
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except Image.DecompressionBombError as error:
        raise LimitError(where, f"{MAX_SIDE_PIXELS:,} pixels a side") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise CaptureError(
            f"{where} is cut off, or is no picture in {', '.join(_FORMATS)}. Copy or write it again."
        ) from error


def _as_bytes(pixels: NDArray[Any], where: str) -> Picture:
    """Whole numbers from 0 to 255, or those divided by 255."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "iuf":
        codes = pixels.astype(np.float64)
        codes *= 255 if pixels.dtype.kind == "f" and codes.max() <= 1 else 1
        rounded = np.rint(codes)
        if (np.abs(codes - rounded) < _ROUNDING).all() and rounded.min() >= 0 and rounded.max() <= 255:
            return rounded.astype(np.uint8)
    raise CaptureError(
        f"{where} holds {pixels.dtype} values that are neither whole numbers from 0 to 255 nor those divided "
        "by 255, so they cannot be kept without loss. Save the pictures as uint8."
    )


def is_picture_shape(shape: Sequence[int]) -> bool:
    """Height and width, alone or with channels after or before them."""
    return all(shape) and (
        len(shape) == 2 or (len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3)))
    )


def looks_like_pictures(shape: Sequence[int], dtype: np.dtype[Any]) -> bool:
    """For guessing, from one row: a small grid, or one of floats with no channels, is more likely a state."""
    return (
        is_picture_shape(shape)
        and sorted(shape)[-2] >= _SMALLEST_GUESSED_SIDE
        and (dtype == np.uint8 or (len(shape) == 3 and dtype.kind in "iuf"))
    )


def as_rgb(value: Any, where: str) -> Picture:
    """One picture, from its pixels or its encoded bytes."""
    if value is None:
        raise CaptureError(f"{where} is empty. Give every row its picture.")
    if isinstance(value, bytes):
        return _decoded(value, where)
    pixels = np.asarray(value)
    if pixels.ndim == 1 and pixels.dtype == np.uint8:
        return _decoded(pixels.tobytes(), where)
    if not is_picture_shape(pixels.shape):
        raise CaptureError(
            f"{where} is {pixels.dtype} of the shape {pixels.shape}, which is no picture. Name a column of "
            "(height, width, 3), (3, height, width) or (height, width) pixels, or of encoded pictures."
        )
    pixels = np.atleast_3d(_as_bytes(pixels, where))
    if pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    _check_sides(pixels.shape, where)
    if pixels.shape[2] == 4 and np.ptp(pixels[..., 3]):
        raise CaptureError(
            f"{where} has a fourth channel that varies, as depth or a stack of frames would. Save three."
        )
    return np.ascontiguousarray(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)))


def _number(file: str) -> int:
    numbers = re.findall(r"[0-9]+", posixpath.splitext(posixpath.basename(file))[0])
    if not numbers:
        raise CaptureError(f"{file} has no number in its name, so its place is unknown. Move it elsewhere.")
    return int(numbers[-1])


def in_order(files: Sequence[str]) -> list[str]:
    """By the last number in each name. A gap would put every later picture beside the wrong row."""
    numbered = sorted((_number(file), file) for file in files)
    step = min((after - before for (before, _), (after, _) in pairwise(numbered)), default=1)
    for (before, file), (after, following) in pairwise(numbered):
        if after == before:
            raise CaptureError(f"{file} and {following} have the same number. Give each kind its own folder.")
        if step and after - before != step:
            raise CaptureError(
                f"picture number {before + step} is missing, between {file} and {following}. Copy it again "
                "or, if there never was one, number the pictures evenly."
            )
    return [file for _, file in numbered]


def _folder_pictures(capture: Capture, folder: str) -> Pictures:
    capture.listed_info(folder)
    files = in_order(capture.picture_folders[folder])
    if len(files) > MAX_PICTURES:
        raise LimitError(folder, f"{MAX_PICTURES:,} pictures")

    def content(file: str) -> bytes:
        if capture.listed_info(file).size_bytes > MAX_ARRAY_BYTES:
            raise LimitError(file, mebibytes(MAX_ARRAY_BYTES))
        with capture.open(file) as opened:
            return opened.read()

    return Pictures(len(files), map(content, files), files.__getitem__)


def rows_of(column: str, file: str) -> Callable[[int], str]:
    return lambda place: f"{file}, row {place + 1:,}: {column}"


def array_pictures(array: Array) -> Pictures:
    """Refuses a declared size that is over the limits, before anything is read."""
    if not array.shape and not array.fault:
        raise CaptureError(f"{array.where} is a single value, and holds no pictures. Correct rgb.column.")
    count = array.shape[0] if array.shape else 0
    if count > MAX_PICTURES:
        raise LimitError(array.where, f"{MAX_PICTURES:,} pictures")
    if len(array.shape) > 2:
        _check_sides(array.shape[1:], array.where)

    def rows() -> Iterator[Any]:
        for block in array.blocks():
            # NumPy takes the zeros at the end of fixed-length bytes for padding.
            yield from block.view(np.uint8).reshape(len(block), -1) if block.dtype.kind in "SV" else block

    return Pictures(count, rows(), rows_of(array.name, array.file))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _pixels(cell: pa.Array) -> NDArray[Any]:
    """From nested lists. Those of unequal lengths stay flat, which is no picture."""
    shape = [len(cell)]
    while is_list(cell.type):
        lists, cell = len(cell), cell.flatten()
        shape.append(len(cell) // max(1, lists))
    flat: NDArray[Any] = cell.to_numpy(zero_copy_only=False)
    return flat.reshape(shape) if math.prod(shape) == len(flat) else flat


def arrow_values(column: pa.Array, shape: Sequence[int] | None = None) -> Iterator[Any]:
    """Of a column of pictures. `shape` is that of pixels which are stored flat."""
    if isinstance(column.type, pa.ExtensionType | pa.BaseExtensionType):
        column, shape = column.storage, shape or getattr(column.type, "shape", None)
    # As the datasets of Hugging Face keep a picture.
    if pa.types.is_struct(column.type) and "bytes" in column.type.names:
        column = column.flatten()[column.type.get_field_index("bytes")]
    for cell in column:
        if cell.is_valid and is_list(column.type):
            pixels = _pixels(cell.values)
            yield pixels.reshape(shape) if shape and math.prod(shape) == pixels.size else pixels
        else:
            yield cell.as_py()


def nested_column(batch: pa.RecordBatch | pa.Table, path: str) -> pa.Array:
    """A column by its title, or a field of one by its dotted path."""
    table = pa.table(batch)
    while path not in table.column_names and any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table[path].combine_chunks()


def column_paths(fields: Sequence[pa.Field], prefix: str = "") -> dict[str, pa.DataType]:
    """Every column's type, and every nested field's, by its dotted path."""
    paths = {}
    for field in fields:
        paths[prefix + field.name] = field.type
        if pa.types.is_struct(field.type):
            paths |= column_paths(list(field.type), f"{prefix}{field.name}.")
    return paths


@contextmanager
def arrow_errors(name: str) -> Iterator[None]:
    """Turns what PyArrow says of a damaged file into a CaptureError."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        kind = "Parquet" if name.lower().endswith(PARQUET_SUFFIXES) else "Arrow"
        raise CaptureError(f"{name} is not a whole {kind} file: {error}. Copy or write it again.") from error


def _is_a_picture(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.uint8:
        value = value.tobytes()
    if isinstance(value, bytes):
        return is_encoded_picture(value)
    return isinstance(value, np.ndarray) and looks_like_pictures(value.shape, value.dtype)


def picture_columns(file: BinaryIO, name: str) -> list[str]:
    """The columns or arrays of a log that seem to hold pictures, by their first row."""
    if is_array_file(name):
        with open_arrays(file, name) as arrays:
            return [
                array.name
                for array in arrays.values()
                if looks_like_pictures(array.shape[1:], array.dtype) or array.holds_encoded_pictures
            ]
    if not name.lower().endswith(PARQUET_SUFFIXES):
        return []
    found: list[str] = []
    with arrow_errors(name):
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        for path, kind in column_paths(parquet.schema_arrow).items():
            is_inside = any(path.startswith(f"{other}.") for other in found)
            if is_inside or pa.types.is_primitive(kind) or "bytes" not in getattr(kind, "names", ["bytes"]):
                continue
            for first in islice(parquet.iter_batches(1, columns=[path], use_threads=False), 1):
                found += [path] * _is_a_picture(next(arrow_values(nested_column(first, path))))
    return found


def parquet_pictures(file: BinaryIO, name: str, column: str) -> Pictures:
    with arrow_errors(name):
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    if column not in (paths := column_paths(parquet.schema_arrow)):
        raise CaptureError(
            f"rgb.column names {column}, which {name} lacks{did_you_mean(column, paths)}. It has "
            f"{some_of(list(paths), 20)}. Correct rgb.column."
        )
    if parquet.metadata.num_rows > MAX_PICTURES:
        raise LimitError(name, f"{MAX_PICTURES:,} pictures")

    def values() -> Iterator[Any]:
        with arrow_errors(name):
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False):
                yield from arrow_values(nested_column(batch, column))

    return Pictures(parquet.metadata.num_rows, values(), rows_of(column, name))


@contextmanager
def described_pictures(capture: Capture) -> Iterator[Pictures]:
    """Those that the description's `rgb.folder` or `rgb.column` names."""
    name, column = capture.spec.rgb.file, capture.spec.rgb.column
    if column is None:
        yield _folder_pictures(capture, name)
    elif is_array_file(name):
        with capture.open(name) as file, open_arrays(file, name) as arrays:
            yield array_pictures(named_array(arrays, column, name, "rgb.column"))
    elif name.lower().endswith(PARQUET_SUFFIXES):
        with capture.open(name) as file:
            yield parquet_pictures(file, name, column)
    else:
        raise CaptureError(
            f"rgb.column names a column of {name}, but only NPZ, HDF5 and Parquet hold pictures. If the column "
            "has the names of files, give their folder as rgb.folder."
        )


def open_pictures(capture: Capture) -> AbstractContextManager[Pictures]:
    """The pictures of a capture that has no video, as its kind of source reads them."""
    opened: AbstractContextManager[Pictures] = capture.kind.reader.pictures(capture)
    return opened


def encode_pictures(capture: Capture, target: Path, check_in: Callable[[], None]) -> str:
    """Writes them as a lossless video, and gives a hash of their pixels. `check_in` may raise to stop it."""
    hasher = xxhash.xxh3_128()
    with open_pictures(capture) as opened:
        pictures = iter(opened)
        first = next(pictures)
        hasher.update(repr(first.shape).encode())
        encoding = lossless_rgb((first.shape[0], first.shape[1]))
        with VideoWriter(target, encoding, fps=capture.spec.fps) as writer:
            for picture in chain([first], pictures):
                check_in()
                hasher.update(picture.data)
                writer.write(picture)
    return hasher.hexdigest()
