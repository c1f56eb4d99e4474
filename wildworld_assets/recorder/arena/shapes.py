"""Meshes and textures, made from numbers. This module needs Panda3D."""

from collections.abc import Sequence

import cv2
import numpy as np
from panda3d import core as panda

from wildworld_assets.geometry import Floats
from wildworld_assets.recorder.arena.catalogue import Colour

_TEXTURE_SIDE = 256


def mottled(dark: Colour, light: Colour, chance: np.random.Generator) -> panda.Texture:
    """Blotches at several scales, with flecks that give a tracker corners. It tiles."""
    side = _TEXTURE_SIDE
    shade = np.full((side, side), 0.5)
    for cells in (4, 16, 64):
        tiled = np.tile(chance.uniform(-0.25, 0.25, (cells, cells)), (3, 3))
        shade += cv2.resize(tiled, (3 * side,) * 2, interpolation=cv2.INTER_CUBIC)[side:-side, side:-side]
    for x, y, width, height in chance.integers((0, 0, 2, 2), (side, side, 8, 8), (160, 4)):
        shade[y : y + height, x : x + width] = chance.choice((-0.3, 1.25))
    colours = np.add(dark, shade[..., None] * np.subtract(light, dark))
    texture = panda.Texture()
    texture.setup_2d_texture(side, side, panda.Texture.T_unsigned_byte, panda.Texture.F_rgb)
    texture.set_ram_image_as((colours.clip(0, 1) * 255).astype(np.uint8).tobytes(), "RGB")
    texture.set_minfilter(panda.SamplerState.FT_linear_mipmap_linear)
    return texture


def _sheet(points: Floats, normals: Floats, uv: Floats) -> panda.GeomNode:
    """From (rows, columns, axes) grids."""
    rows, columns = points.shape[:2]
    vertices = panda.GeomVertexData("", panda.GeomVertexFormat.get_v3n3t2(), panda.Geom.UH_static)
    vertices.modify_array_handle(0).set_data(np.dstack([points, normals, uv]).astype(np.float32).tobytes())
    triangles = panda.GeomTriangles(panda.Geom.UH_static)
    for corner in np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].ravel().tolist():
        triangles.add_vertices(corner, corner + 1, corner + columns)
        triangles.add_vertices(corner + 1, corner + columns + 1, corner + columns)
    mesh, node = panda.Geom(vertices), panda.GeomNode("")
    mesh.add_primitive(triangles)
    node.add_geom(mesh)
    return node


def lathed(profile: Sequence[tuple[float, float]], sides: int, *, tile_metres: float) -> panda.GeomNode:
    """Radii and heights, from the bottom up, turned about y."""
    radius, height = np.array(profile).T[..., None]
    turn = np.linspace(0, 2 * np.pi, sides + 1)

    def around(out: Floats, up: Floats) -> Floats:
        return np.dstack(np.broadcast_arrays(out * np.sin(turn), up, out * np.cos(turn)))

    normals = around(np.gradient(height, axis=0), -np.gradient(radius, axis=0))
    uv = np.dstack(np.broadcast_arrays(turn * radius.max(), height)) / tile_metres
    return _sheet(around(radius, height), normals / np.linalg.norm(normals, axis=2, keepdims=True), uv)


def limb(length: float, start_radius: float, end_radius: float) -> panda.GeomNode:
    """Up y from the origin, ending in a ball."""
    ball = [
        (end_radius * np.cos(a), length + end_radius * np.sin(a))
        for a in np.radians([-90, -50, -15, 15, 50, 90])
    ]
    return lathed([(start_radius, 0), *ball[2:]] if length else ball, 10, tile_metres=3)


def floor(side: float, *, tile_metres: float) -> panda.GeomNode:
    x, north = np.meshgrid(*[[-side / 2, side / 2]] * 2)
    up = np.broadcast_to([0.0, 1.0, 0.0], (2, 2, 3))
    return _sheet(np.dstack([x, 0 * x, -north]), up, np.dstack([x, north]) / tile_metres)
