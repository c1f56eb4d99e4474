"""skeleton.npz: an array of world joints per entity. Nothing in it is ever unpickled."""

import re
import zipfile
import zlib
from typing import IO, BinaryIO

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.capture.root import STATE_FILE
from wildworld_assets.errors import CaptureError
from wildworld_assets.limits import MAX_SKELETON_BYTES, LimitError, mebibytes
from wildworld_assets.sources.logs.state_columns import MAX_JOINTS
from wildworld_assets.sources.released.layout import SKELETON_FILE

Joints = NDArray[np.float32]
Skeletons = dict[tuple[str, int], dict[int | None, Joints]]
"""By kind (`m` monster, `n` character, `w` its weapon, `x` a monster's) and the entity's index, then by its type id."""

_KEY = re.compile(r"([mnwx])(\d{1,9})_(?:(-?\d{1,19})(?:\.0)?|nan|None)\.npy")


def skeleton_key(kind: str, index: int, type_id: int | None) -> str:
    return f"{kind}{index}_{'nan' if type_id is None else type_id}"


def _read_joints(member: IO[bytes], key: str, rows: int) -> Joints:
    """The header is judged first, since it says how much memory to take."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(member)
    if dtype.kind not in "fiu" or len(shape) != 3 or shape[2] != 3:
        held = "Python objects, which are never unpickled" if dtype.hasobject else f"{dtype} of shape {shape}"
        raise CaptureError(f"{key} in {SKELETON_FILE} holds {held}. Save it as float32 (frames, joints, 3).")
    if shape[0] != rows:
        raise CaptureError(
            f"{key} in {SKELETON_FILE} has {shape[0]:,} frames, but {STATE_FILE} has {rows:,} rows. "
            f"Delete any row of totals or units from {STATE_FILE}, or download the sample again."
        )
    if shape[1] > MAX_JOINTS:
        raise LimitError(f"{key} in {SKELETON_FILE}", f"{MAX_JOINTS:,} joints in an entity")
    member.seek(0)
    with np.errstate(over="ignore"):
        joints: Joints = npy.read_array(member, allow_pickle=False).astype(np.float32)
    joints[np.isinf(joints)] = np.nan
    return joints


def read_skeletons(file: BinaryIO, rows: int) -> Skeletons:
    skeletons: Skeletons = {}
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SKELETON_BYTES:
                raise LimitError(SKELETON_FILE, f"{mebibytes(MAX_SKELETON_BYTES)} unpacked")
            for key in filter(None, map(_KEY.fullmatch, archive.namelist())):
                with archive.open(key[0]) as member:
                    joints = _read_joints(member, key[0].removesuffix(".npy"), rows)
                skeletons.setdefault((key[1], int(key[2])), {})[int(key[3]) if key[3] else None] = joints
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise CaptureError(
            f"{SKELETON_FILE} is damaged or is no NumPy archive. Download it again, or remove it to do without."
        ) from error
    return skeletons
