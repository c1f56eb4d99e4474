"""Drawing a hunt with Panda3D: meshes and textures made from numbers, no display, and exact depth."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from panda3d import core as panda
from scipy.spatial.transform import Rotation

from wildworld_assets.errors import UsageError
from wildworld_assets.games.arena.camera import SpringArm, intrinsics
from wildworld_assets.games.arena.catalogue import Colour
from wildworld_assets.games.arena.hunt import MOST_WOUNDS, Fighter, Hunt, Hunter
from wildworld_assets.games.arena.land import CENTRES, STAGE_SIDE, Land, in_space, quarter_of
from wildworld_assets.geometry import Floats
from wildworld_assets.video.encoding import Size

_TEXTURE_SIDE = 256
BLOOD = (0.75, 0.02, 0.02)
_WOOD = (0.45, 0.28, 0.14)
_BOLT_METRES_PER_TICK = 0.8
_BOLT_TICKS = 7
_NEAR_METRES, _FAR_METRES = 0.1, 150.0
_NO_EGL = (
    "the arena is drawn with EGL on Linux, which did not start. On Debian or Ubuntu, run "
    "`sudo apt-get install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri`."
)
# By the sun's height: at night, on the horizon, and high up.
_SUN_HEIGHTS = (-0.3, 0.05, 0.5)
_SKY = ((0.06, 0.08, 0.2), (0.9, 0.55, 0.4), (0.55, 0.75, 0.95))
_SUNLIGHT = ((0.15, 0.18, 0.3), (0.7, 0.45, 0.25), (0.6, 0.58, 0.5))
_AMBIENT = ((0.36, 0.38, 0.5), (0.52, 0.47, 0.5), (0.58, 0.58, 0.62))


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


def placed(rotations: Floats, positions: Floats) -> list[panda.LMatrix4f]:
    """Panda3D's matrices act on rows."""
    matrices = np.tile(np.eye(4), (len(positions), 1, 1))
    matrices[:, :3, :3], matrices[:, 3, :3] = rotations.transpose(0, 2, 1), positions
    return [panda.LMatrix4f(*matrix) for matrix in matrices.reshape(-1, 16).tolist()]


def _grain(chance: np.random.Generator, darkest: float) -> panda.Texture:
    return mottled((darkest, darkest, darkest), (1, 1, 1), chance)


def scenery(land: Land, chance: np.random.Generator) -> panda.NodePath:
    root, grain = panda.NodePath("scenery"), _grain(chance, 0.4)
    stages = [root.attach_new_node(stage.name) for stage in land.stages]

    def add(shape: panda.GeomNode, position: complex, colour: Colour, texture: panda.Texture = grain) -> None:
        part = stages[quarter_of(position)].attach_new_node(shape)
        part.set_pos(*in_space(position))
        part.set_color(*colour, 1)
        part.set_texture(texture)

    for stage, centre in zip(land.stages, CENTRES, strict=True):
        add(floor(STAGE_SIDE, tile_metres=8), centre, (1, 1, 1), mottled(*stage.ground, chance))
    for column in land.columns:
        stage, radius, top = land.stages[quarter_of(column.position)], column.radius, column.height
        is_tree = stage.leaves and not column.is_wall
        outline = [(radius, 0), (radius * 0.85, top * 0.9), (0, top)]
        add(lathed(outline, 7, tile_metres=9), column.position, _WOOD if is_tree else stage.stone)
        if stage.leaves and is_tree:
            add(
                lathed([(0, 3.6), (1.8, 3.7), (0, top + 3)], 7, tile_metres=5),
                column.position,
                stage.leaves,
            )
    for part in stages:
        part.flatten_strong()
    return root


def _palette(chance: np.random.Generator) -> dict[str, Colour]:
    """Any hues but red, which is for wounds."""
    coat, trim, tip = 0.1 + 0.75 * ((chance.random() + chance.permutation(3) / 3) % 1)
    return {
        "coat": colorsys.hsv_to_rgb(coat, 0.8, 0.9),
        "trim": colorsys.hsv_to_rgb(trim, 0.8, 0.55),
        "tip": colorsys.hsv_to_rgb(tip, 0.75, 1),
        "hide": (1, 0.78, 0.6),
        "metal": (0.85, 0.9, 1),
        "wood": _WOOD,
    }


class Figure:
    """A limb for each bone, a shadow, and a crossbow's bolt."""

    def __init__(self, fighter: Fighter, parent: panda.NodePath, chance: np.random.Generator) -> None:
        self._fighter, plan = fighter, fighter.plan
        root, palette = parent.attach_new_node("figure"), _palette(chance)
        root.set_texture(_grain(chance, 0.7))
        self._colours = [palette[bone.material] for bone in plan.bones]
        self._limbs = [root.attach_new_node(bone.name) for bone in plan.bones]
        for node, bone, parent_bone in zip(self._limbs, plan.bones, plan.parents, strict=True):
            length = float(np.linalg.norm(bone.offset))
            shape = node.attach_new_node(limb(length, min(bone.radius, plan.radii[parent_bone]), bone.radius))
            if length:
                along = Rotation.align_vectors([bone.offset], [[0, 1, 0]])[0]
                shape.set_mat(*placed(along.as_matrix()[None], np.zeros((1, 3))))
        fleshy = [
            index
            for index, bone in enumerate(plan.body)
            if bone.name.startswith(("arm", "thigh", "neck", "tail"))
        ]
        self._wounded_in_turn = chance.permutation(fleshy)[:MOST_WOUNDS].tolist()
        self._bolt = root.attach_new_node(limb(0, 0, 0.09))
        self._bolt.set_color(1, 0.9, 0.3, 1)
        self._shadow = root.attach_new_node(lathed([(fighter.radius * 0.7, 0), (0, 0)], 14, tile_metres=9))
        self._shadow.set_color(0, 0, 0, 0.3)
        self._shadow.set_transparency(True)
        # It must leave the ground's depth as it is.
        self._shadow.set_depth_write(False)

    def update(self) -> None:
        fighter = self._fighter
        wounded = self._wounded_in_turn[: fighter.wounds]
        matrices = placed(fighter.bone_rotations, fighter.joints[fighter.plan.parents])
        for bone, (limb, matrix) in enumerate(zip(self._limbs, matrices, strict=True)):
            limb.set_mat(matrix)
            limb.set_color(*(BLOOD if bone in wounded else self._colours[bone]), 1)
        self._shadow.set_pos(*in_space(fighter.position, 0.02))
        flown_ticks = fighter.motion_tick - fighter.motion.strike_tick
        if isinstance(fighter, Hunter) and fighter.is_shooting and 0 <= flown_ticks < _BOLT_TICKS:
            flown = in_space(fighter.facing * flown_ticks * _BOLT_METRES_PER_TICK)
            self._bolt.set_pos(*fighter.joints[len(fighter.plan.body)] + flown)
            self._bolt.show()
        else:
            self._bolt.hide()


@cache
def _pipe() -> panda.GraphicsPipe:
    """One for the process: closing a pipe ends EGL for all the others."""
    # It would warn that there is no display.
    panda.load_prc_file_data("", "notify-level-egldisplay error")
    pipe = panda.GraphicsPipeSelection.get_global_ptr().make_module_pipe("p3headlessgl")
    if pipe is None or not pipe.is_valid():
        raise UsageError(_NO_EGL)
    return pipe


@contextmanager
def open_renderer(size: Size) -> Iterator["Renderer"]:
    """A renderer with an offscreen buffer of this height and width."""
    engine, wanted = panda.GraphicsEngine.get_global_ptr(), panda.FrameBufferProperties()
    wanted.set_rgba_bits(8, 8, 8, 0)
    wanted.set_depth_bits(24)
    # A buffer, since the default window gives no depth.
    shape = panda.WindowProperties(size=size[::-1])
    buffer = engine.make_output(_pipe(), "arena", 0, wanted, shape, panda.GraphicsPipe.BF_refuse_window)
    if buffer is None:
        raise UsageError(_NO_EGL)
    try:
        yield Renderer(buffer, size)
    finally:
        engine.remove_window(buffer)


class Renderer:
    def __init__(self, buffer: panda.GraphicsOutput, size: Size) -> None:
        self._buffer, self._size = buffer, size
        self._colour, self._depth = panda.Texture(), panda.Texture()
        buffer.add_render_texture(self._colour, buffer.RTM_copy_ram, buffer.RTP_color)
        buffer.add_render_texture(self._depth, buffer.RTM_copy_ram, buffer.RTP_depth)
        buffer.set_clear_color_active(True)
        buffer.set_clear_depth_active(True)
        lens = panda.PerspectiveLens()
        lens.set_coordinate_system(panda.CS_yup_right)
        lens.set_film_size(*size[::-1])
        lens.set_focal_length(intrinsics(size)[0])
        lens.set_near_far(_NEAR_METRES, _FAR_METRES)
        self._root = panda.NodePath("world")
        self._root.set_attrib(panda.DepthTestAttrib.make(panda.DepthTestAttrib.M_less))
        self._camera = self._root.attach_new_node(panda.Camera("camera", lens))
        buffer.make_display_region().set_camera(self._camera)
        self._sun, self._ambient = panda.DirectionalLight("sun"), panda.AmbientLight("sky")
        for light in (self._sun, self._ambient):
            self._root.set_light(self._root.attach_new_node(light))
        self._set = self._root.attach_new_node("set")
        self._figures: list[Figure] = []

    def stage(self, hunt: Hunt, looks_seed: int) -> None:
        """Builds this round's scenery and figures, in place of the last one's."""
        self._set.get_children().detach()
        scenery(hunt.land, np.random.default_rng(looks_seed)).reparent_to(self._set)
        # A species has its colours, and so has each place in the party.
        kinds = [(0, hunter.id) for hunter in hunt.hunters] + [(1, m.species.id) for m in hunt.monsters]
        self._figures = [
            Figure(fighter, self._set, np.random.default_rng([looks_seed, *kind]))
            for fighter, kind in zip(hunt.fighters, kinds, strict=True)
        ]

    def draw(self, arm: SpringArm, hour: float) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """RGB, and metres along the view axis, which are NaN in the sky."""
        for figure in self._figures:
            figure.update()
        self._light(hour)
        self._camera.set_mat(*placed(arm.rotation.as_matrix()[None], arm.position[None]))
        self._buffer.get_engine().render_frame()
        rgb = np.frombuffer(self._colour.get_ram_image_as("RGB"), np.uint8).reshape(*self._size, 3)
        stored = np.frombuffer(self._depth.get_ram_image(), np.float32).reshape(self._size)
        metres = _NEAR_METRES * _FAR_METRES / (_NEAR_METRES + (1 - stored) * (_FAR_METRES - _NEAR_METRES))
        return rgb[::-1].copy(), np.where(stored < 1, metres, np.nan)[::-1].astype(np.float32)

    def _light(self, hour: float) -> None:
        angle = (hour - 6) / 24 * math.tau
        sky, sunlight, ambient = (
            (*(np.interp(math.sin(angle), _SUN_HEIGHTS, channel) for channel in np.transpose(colours)), 1)
            for colours in (_SKY, _SUNLIGHT, _AMBIENT)
        )
        self._buffer.set_clear_color(sky)
        self._sun.set_color(sunlight)
        self._ambient.set_color(ambient)
        # The moon takes the sun's way.
        self._sun.set_direction(
            panda.LVector3f(-math.cos(angle), -0.4 - abs(math.sin(angle)), -0.4).normalized()
        )
