"""Other conventions for the world and the camera, turned into ours: right-handed, and OpenGL's camera."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from wildworld_assets.capture.spec import Axes
from wildworld_assets.geometry import Floats

# For each of our axes, which of theirs it is, and its sign.
_WORLDS: dict[Axes, tuple[list[int], list[int]]] = {
    "opengl": ([0, 1, 2], [1, 1, 1]),
    "opencv": ([0, 1, 2], [1, 1, 1]),
    "unity": ([0, 1, 2], [1, 1, -1]),
    "unreal": ([1, 2, 0], [1, 1, -1]),
    "ned": ([1, 2, 0], [1, -1, -1]),
}
_LEFT_HANDED = ("unity", "unreal")
# Yaw, pitch and roll as each engine logs them. Unreal counts pitch and roll against its own handedness.
_EULER: dict[Axes, tuple[str, tuple[int, ...]]] = {"unreal": ("ZYX", (1, -1, -1)), "ned": ("ZYX", (1, 1, 1))}


def points_as_ours(points: Floats, axes: Axes) -> Floats:
    order, signs = _WORLDS[axes]
    return np.asarray(points[..., order] * np.array(signs, points.dtype))


def turns_as_ours(quaternions: Floats, axes: Axes, *, of_camera: bool) -> Floats:
    if axes == "opencv" and of_camera:
        # Half a turn about the camera's own x.
        return np.asarray(quaternions[..., [3, 2, 1, 0]] * [1.0, 1, -1, -1])
    vectors = points_as_ours(quaternions[..., :3], axes) * (-1 if axes in _LEFT_HANDED else 1)
    return np.concatenate([vectors, quaternions[..., 3:]], axis=-1)


def cameras_as_logged(positions: Floats, quaternions: Floats, axes: Axes) -> tuple[Floats, Floats]:
    """Undoes the conversion. Each is a signed shuffle of components, so its inverse is its transpose."""
    places, turns = points_as_ours(np.eye(3), axes), turns_as_ours(np.eye(4), axes, of_camera=True)
    return positions @ places.T, quaternions @ turns.T


def euler_quaternion(angles_rad: Sequence[float], axes: Axes, order: str | None) -> list[float]:
    """In the log's own axes. As in SciPy, capitals turn about the body's axes, and small letters about the world's."""
    order, signs = (order, (1, 1, 1)) if order else _EULER.get(axes, ("YXZ", (1, 1, 1)))
    turns = list(
        zip(order.upper(), (angle * sign for angle, sign in zip(angles_rad, signs, strict=True)), strict=True)
    )
    x, y, z, w = 0.0, 0.0, 0.0, 1.0
    for axis, angle in turns if order.isupper() else reversed(turns):
        a, b, c = (math.sin(angle / 2) * (axis == name) for name in "XYZ")
        d = math.cos(angle / 2)
        x, y, z, w = (
            w * a + x * d + y * c - z * b,
            w * b - x * c + y * d + z * a,
            w * c + x * b - y * a + z * d,
            w * d - x * a - y * b - z * c,
        )
    return [x, y, z, w]


def _converted(values: pa.Array, name: str, axes: Axes) -> pa.Array:
    if pa.types.is_large_list(values.type):
        return pa.LargeListArray.from_arrays(values.offsets, _converted(values.values, name, axes))
    if pa.types.is_struct(values.type):
        fields = [
            values.field(n)
            if n not in ("pos", "rot", "joints", "weapon_joints")
            else _converted(values.field(n), n, axes)
            for n in values.type.names
        ]
        return pa.StructArray.from_arrays(fields, values.type.names)
    vectors = np.array(values.flatten()).reshape(-1, values.type.list_size)
    ours = (
        turns_as_ours(vectors, axes, of_camera=name == "camera_rot")
        if name.endswith("rot")
        else points_as_ours(vectors, axes)
    )
    return pa.FixedSizeListArray.from_arrays(ours.ravel() + 0, values.type.list_size)


def states_as_ours(rows: pa.Table, axes: Axes) -> pa.Table:
    """Rows of `engine_states`. Extras stay as they were logged, since we do not know which are places."""
    for name in ("camera_pos", "camera_rot", "player_pos", "npcs", "monsters") if axes != "opengl" else ():
        rows = rows.set_column(
            rows.column_names.index(name), name, _converted(rows[name].combine_chunks(), name, axes)
        )
    return rows
