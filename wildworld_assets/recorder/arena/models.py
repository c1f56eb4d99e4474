"""The scenery and the fighters as Panda3D draws them."""

import colorsys

import numpy as np
from panda3d import core as panda
from scipy.spatial.transform import Rotation

from wildworld_assets.geometry import Floats
from wildworld_assets.recorder.arena import shapes
from wildworld_assets.recorder.arena.catalogue import Colour
from wildworld_assets.recorder.arena.fighters import MOST_WOUNDS, Fighter, Hunter
from wildworld_assets.recorder.arena.land import CENTRES, STAGE_SIDE, Land, in_space, quarter_of

BLOOD = (0.75, 0.02, 0.02)
_WOOD = (0.45, 0.28, 0.14)
_BOLT_METRES_PER_TICK = 0.8
_BOLT_TICKS = 7


def placed(rotations: Floats, positions: Floats) -> list[panda.LMatrix4f]:
    """Panda3D's matrices act on rows."""
    matrices = np.tile(np.eye(4), (len(positions), 1, 1))
    matrices[:, :3, :3], matrices[:, 3, :3] = rotations.transpose(0, 2, 1), positions
    return [panda.LMatrix4f(*matrix) for matrix in matrices.reshape(-1, 16).tolist()]


def _grain(chance: np.random.Generator, darkest: float) -> panda.Texture:
    return shapes.mottled((darkest, darkest, darkest), (1, 1, 1), chance)


def scenery(land: Land, chance: np.random.Generator) -> panda.NodePath:
    root, grain = panda.NodePath("scenery"), _grain(chance, 0.4)
    stages = [root.attach_new_node(stage.name) for stage in land.stages]

    def add(shape: panda.GeomNode, place: complex, colour: Colour, texture: panda.Texture = grain) -> None:
        part = stages[quarter_of(place)].attach_new_node(shape)
        part.set_pos(*in_space(place))
        part.set_color(*colour, 1)
        part.set_texture(texture)

    for stage, centre in zip(land.stages, CENTRES, strict=True):
        add(shapes.floor(STAGE_SIDE, tile_metres=8), centre, (1, 1, 1), shapes.mottled(*stage.ground, chance))
    for column in land.columns:
        stage, radius, top = land.stages[quarter_of(column.place)], column.radius, column.height
        is_tree = stage.leaves and not column.is_wall
        outline = [(radius, 0), (radius * 0.85, top * 0.9), (0, top)]
        add(shapes.lathed(outline, 7, tile_metres=9), column.place, _WOOD if is_tree else stage.stone)
        if stage.leaves and is_tree:
            add(
                shapes.lathed([(0, 3.6), (1.8, 3.7), (0, top + 3)], 7, tile_metres=5),
                column.place,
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
        for limb, bone, parent_bone in zip(self._limbs, plan.bones, plan.parents, strict=True):
            length = float(np.linalg.norm(bone.offset))
            shape = limb.attach_new_node(
                shapes.limb(length, min(bone.radius, plan.radii[parent_bone]), bone.radius)
            )
            if length:
                along = Rotation.align_vectors([bone.offset], [[0, 1, 0]])[0]
                shape.set_mat(*placed(along.as_matrix()[None], np.zeros((1, 3))))
        fleshy = [
            place
            for place, bone in enumerate(plan.body)
            if bone.name.startswith(("arm", "thigh", "neck", "tail"))
        ]
        self._wounded_in_turn = chance.permutation(fleshy)[:MOST_WOUNDS].tolist()
        self._bolt = root.attach_new_node(shapes.limb(0, 0, 0.09))
        self._bolt.set_color(1, 0.9, 0.3, 1)
        self._shadow = root.attach_new_node(
            shapes.lathed([(fighter.radius * 0.7, 0), (0, 0)], 14, tile_metres=9)
        )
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
        self._shadow.set_pos(*in_space(fighter.place, 0.02))
        flown_ticks = fighter.motion_tick - fighter.motion.strike_tick
        if isinstance(fighter, Hunter) and fighter.is_shooting and 0 <= flown_ticks < _BOLT_TICKS:
            flown = in_space(fighter.facing * flown_ticks * _BOLT_METRES_PER_TICK)
            self._bolt.set_pos(*fighter.joints[len(fighter.plan.body)] + flown)
            self._bolt.show()
        else:
            self._bolt.hide()
