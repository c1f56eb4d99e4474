"""Drawing a hunt with no display, with exact depth."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from numpy.typing import NDArray
from panda3d import core as panda

from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.arena.camera import SpringArm, intrinsics
from wildworld_assets.recorder.arena.hunt import Hunt
from wildworld_assets.recorder.arena.models import Figure, placed, scenery
from wildworld_assets.video.encoding import Size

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

    def stage(self, hunt: Hunt, chance: np.random.Generator) -> None:
        """Builds this round's scenery and figures, in place of the last one's."""
        self._set.get_children().detach()
        scenery(hunt.land, chance).reparent_to(self._set)
        self._figures = [Figure(fighter, self._set, chance) for fighter in hunt.fighters]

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
