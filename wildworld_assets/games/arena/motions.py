"""What hunters and monsters do. A motion's id, its index in its bank, is in captures: add only at the end."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from wildworld_assets.games.arena.bodies import BodyPlan
from wildworld_assets.geometry import Floats

TICKS_PER_SECOND = 30
Pose = dict[str, float | tuple[float, ...]]
"""Degrees of pitch, or of pitch, yaw and roll, for every bone whose name starts with the key.

Pitch swings a hanging limb forward, and tips an upright one back. Yaw turns left. Roll lifts a limb outward.
Left limbs mirror right ones.
"""


def pose(**angles: float | tuple[float, ...]) -> Pose:
    return angles


@dataclass(frozen=True, eq=False)
class Motion:
    name: str
    seconds: float
    poses: list[Pose]
    """Evenly spaced, each laid over the stance."""
    velocity: complex = 0
    """Metres a second: forward, and imaginary to the left."""
    loops: bool = False
    hop_metres: float = 0
    damage: int = 0
    """Dealt two thirds of the way through."""
    stamina: float = 0
    """Spent in a second."""
    buttons: tuple[str, ...] = ()
    stance: Pose = field(default_factory=dict)

    @property
    def ticks(self) -> int:
        return round(self.seconds * TICKS_PER_SECOND)

    @property
    def strike_tick(self) -> int:
        return self.ticks * 2 // 3

    def share(self, tick: int) -> float:
        return tick / self.ticks % 1 if self.loops else min(tick / self.ticks, 1)

    def angles(self, plan: BodyPlan, tick: int) -> Floats:
        """(bones, 3), eased from one key pose to the next."""
        keys = _key_angles(self, plan)
        phase = self.share(tick) * (len(keys) - 1)
        before = min(int(phase), len(keys) - 2)
        eased = (1 - np.cos(np.pi * (phase - before))) / 2
        angles: Floats = keys[before] + (keys[before + 1] - keys[before]) * eased
        return angles

    def height_metres(self, tick: int) -> float:
        return 4 * self.hop_metres * self.share(tick) * (1 - self.share(tick))


@cache
def _key_angles(motion: Motion, plan: BodyPlan) -> Floats:
    poses = [*motion.poses, motion.poses[0]] if motion.loops else motion.poses
    keys = np.zeros((len(poses), len(plan.bones), 3))
    for key, key_pose in zip(keys, poses, strict=True):
        for prefix, angles in (*motion.stance.items(), *key_pose.items()):
            bones = [bone.name.startswith(prefix) for bone in plan.bones]
            key[bones] = (*np.atleast_1d(angles), 0, 0)[:3]
    keys[:, [bone.is_left for bone in plan.bones], 1:] *= -1
    return keys


def gait(
    stride: float, knee: float, *, sides: str = "lr", arms: float = 0, **held: float | tuple[float, ...]
) -> list[Pose]:
    """Two steps, in degrees, with some bones held still."""
    poses: list[Pose] = []
    for ahead, behind in zip(sides, sides[::-1], strict=True):
        swing = {f"arm_{ahead}": -arms, f"arm_{behind}": arms} if arms else {}
        apart = {
            f"thigh_{ahead}": stride,
            f"shin_{ahead}": -knee / 5,
            f"thigh_{behind}": -stride * 0.7,
            f"shin_{behind}": -knee / 2,
        }
        passing = {
            f"thigh_{ahead}": 0,
            f"shin_{ahead}": -knee / 5,
            f"thigh_{behind}": stride / 2,
            f"shin_{behind}": -knee,
        }
        poses += [{**apart, **swing, **held}, {**passing, **dict.fromkeys(swing, 0), **held}]
    return poses


_READY = pose(arm=(15, 0, 12), forearm=45, weapon=70, thigh_l=18, thigh_r=-5, shin=-18)
_move = partial(Motion, stance=_READY)
_cycle = partial(_move, loops=True)
_dodge = partial(_move, stamina=22, buttons=("space",))
_light = partial(_move, damage=12, stamina=12, buttons=("mouse_left",))
_heavy = partial(_move, damage=20, stamina=20, buttons=("mouse_right",))
_special = partial(_move, damage=16, stamina=16, buttons=("mouse_middle",))

_SQUAT = pose(thigh=70, shin=-110, spine=-25)
_KNEEL = pose(thigh_l=90, shin_l=-90, thigh_r=0, shin_r=-95)
_LUNGE = pose(thigh_l=60, shin_l=-60, thigh_r=-40, shin_r=-10)
_TUCK = pose(thigh=120, shin=-130, spine=-40, arm=50, forearm=90, weapon=(0, 0, 80))
_RAISED = pose(arm=170, forearm=40, weapon=30, spine=18)
_AIM = pose(arm_r=88, forearm_r=0, weapon=0, arm_l=(70, 35), forearm_l=30)
_LYING = pose(root=88, arm=(0, 0, 70), forearm=0, weapon=0, thigh=(0, 0, 15), shin=0)


def _out(yaw: float, **others: float | tuple[float, ...]) -> Pose:
    """The weapon held level at arm's length."""
    return pose(arm_r=(85, yaw), forearm_r=0, weapon=0) | others


def _sidestep(lean: float) -> list[Pose]:
    bent = pose(spine=(0, 0, lean), shin=-35)
    return [bent | pose(thigh=(20, 0, 28)), bent | pose(thigh=(20, 0, -2))]


def _tumble(pitch: float, roll: float, body: Pose = _TUCK) -> list[Pose]:
    turning = [body | pose(root=(pitch * share, 0, roll * share)) for share in (0.25, 0.5, 0.75)]
    return [_SQUAT, *turning, _SQUAT | pose(root=(pitch, 0, roll))]


HUNTER_MOVEMENT = (
    _cycle("stand", 2, [{}, pose(spine=-4, shin=-24)]),
    _cycle("walk", 1.1, gait(26, 45, arms=20), 1.5, buttons=("alt",)),
    _cycle("run", 0.75, gait(45, 85, arms=40, spine=-14, forearm=80), 3.4),
    _cycle("walk backward", 1.1, gait(26, 50, spine=12, arm_l=70)[::-1], -1.4),
    _cycle("sidestep left", 0.8, _sidestep(12), 1.7j),
    _cycle("sidestep right", 0.8, _sidestep(-12), -1.7j),
    _cycle("sneak", 1.4, gait(35, 70, root=-35, spine=-25, hip=60, arm=50), 1.1, buttons=("ctrl",)),
    _cycle(
        "limp",
        1.2,
        gait(30, 50, spine=(-25, 0, 18), thigh_r=-20, arm_r=10, weapon=-30, forearm_l=(80, 60)),
        1.6,
    ),
    _cycle(
        "catch breath",
        0.9,
        [pose(thigh=35, shin=-45, spine=bow, arm=55, forearm=0, weapon=0) for bow in (-70, -55)],
    ),
    _cycle(
        "guard",
        1,
        [_LUNGE | pose(arm=105, forearm=bend, weapon=(0, 0, -90)) for bend in (35, 45)],
        buttons=("q",),
    ),
    _move(
        "drink a potion",
        1.6,
        [{}, *[pose(arm_l=(125, 0, 30), forearm_l=115, neck=40, spine=18)] * 3, {}],
        buttons=("f",),
    ),
    _move(
        "reload",
        1.8,
        [
            {},
            *(
                _KNEEL | pose(spine=-25, arm_r=40, forearm_r=0, weapon=0, arm_l=pull)
                for pull in (60, -60, 60, -60)
            ),
            {},
        ],
        buttons=("r",),
    ),
    _move(
        "carve",
        2,
        [{}, *(_SQUAT | pose(spine=-50, arm_l=reach, forearm_l=10) for reach in (110, 60, 110, 60)), {}],
        buttons=("e",),
    ),
    _move(
        "cheer",
        1.6,
        [{}, *(pose(arm=(0, 0, lift), forearm=0, weapon=0) for lift in (165, 115, 165, 115)), {}],
        buttons=("g",),
    ),
    _move("flinch", 0.6, [{}, pose(spine=40, neck=25, arm=(50, 0, 60)), {}], -1.5),
    _move(
        "get knocked down",
        2,
        [{}, _LYING | pose(thigh=60), _LYING, pose(thigh=90, shin=-20), _SQUAT, {}],
        -0.8,
    ),
    _move("fall dead", 1.6, [{}, _KNEEL | pose(spine=-20, arm=0), _LYING | pose(root=-88)]),
)

HUNTER_FAST_DISPLACEMENT = (
    _cycle(
        "sprint",
        0.6,
        gait(62, 110, root=-18, spine=-25, arm=(-55, 0, 20), forearm=0, weapon=0),
        5.5,
        stamina=14,
        buttons=("shift",),
    ),
    _dodge("roll forward", 0.9, _tumble(-360, 0), 3.5),
    _dodge("roll left", 0.9, _tumble(0, 360), 3.5j),
    _dodge("roll right", 0.9, _tumble(0, -360), -3.5j),
    _dodge(
        "backflip", 1, _tumble(360, 0, pose(arm=170, forearm=0, spine=25, shin=-50)), -2.8, hop_metres=0.7
    ),
    _dodge(
        "leap",
        0.9,
        [_SQUAT, pose(thigh_l=80, thigh_r=-60, arm=(0, 0, 95), forearm=0), _SQUAT],
        4.5,
        hop_metres=0.9,
        buttons=("v",),
    ),
    _dodge(
        "slide", 1, [{}, *[pose(root=60, thigh=25, shin=0, neck=-35, arm_l=-50)] * 2, {}], 4.5, buttons=("c",)
    ),
)

HUNTER_ATTACK = (
    _light(
        "overhead slash", 1.2, [{}, _RAISED, _LUNGE | pose(spine=-35, arm=85, forearm=0, weapon=10), {}], 0.5
    ),
    _heavy("wide sweep", 1.3, [{}, _out(-100, spine=(0, -45)), _LUNGE | _out(60, spine=(-10, 50)), {}]),
    _special(
        "spinning slash",
        1.4,
        [{}, *(_out(-80, root=(0, yaw), arm_l=(0, 0, 85)) for yaw in (-40, 200, 360)), pose(root=(0, 360))],
    ),
    _light(
        "ground pound",
        1.3,
        [{}, _KNEEL | _RAISED, _KNEEL | pose(spine=-55, arm=95, forearm=0, weapon=20), {}],
    ),
    _special(
        "uppercut",
        1.3,
        [
            {},
            _SQUAT | pose(arm_r=-70, forearm_r=0, weapon=0),
            pose(spine=25, arm_r=165, forearm_r=0, weapon=0),
            {},
        ],
    ),
    _heavy(
        "leaping smash",
        1.2,
        [_SQUAT, _RAISED | pose(shin=-100), pose(spine=-45, arm=110, forearm=0, weapon=0, thigh=60), _SQUAT],
        1,
        hop_metres=1,
    ),
    _light(
        "thrust",
        1,
        [
            {},
            pose(arm_r=-50, forearm_r=110, weapon=30, spine=(0, -35)),
            _LUNGE | _out(-30, spine=(0, 30), arm_l=-70),
            {},
        ],
        0.8,
    ),
    _special(
        "low sweep", 1.3, [{}, *(_SQUAT | _out(yaw, thigh=(80, 0, 35), shin=-135) for yaw in (70, -90)), {}]
    ),
    _heavy(
        "running charge", 1.2, gait(50, 80, spine=-20, arm_r=30, forearm_r=70, weapon=10, arm_l=110) * 2, 2.2
    ),
    _light("shoot", 1, [{}, _AIM, _AIM, _AIM | pose(forearm_r=30, spine=10)], stamina=0),
    _heavy(
        "kneeling shot",
        1.4,
        [{}, _KNEEL | _AIM, _KNEEL | _AIM, _KNEEL | _AIM | pose(forearm_r=35, spine=15)],
        stamina=0,
    ),
    _special("high shot", 1.3, [{}, *(_LUNGE | _AIM | pose(spine=lean) for lean in (40, 40, 55))], stamina=0),
    _move(
        "shake the empty crossbow",
        1.4,
        [
            _AIM,
            *(pose(arm_r=(0, 0, 100), forearm_r=(0, 0, shake), weapon=0) for shake in (80, 10, 80, 10)),
            {},
        ],
    ),
    _move(
        "tired swing",
        1.6,
        [{}, pose(arm_r=60, spine=-15), _KNEEL | pose(spine=(-60, 0, 20), arm=50, forearm=0, weapon=60), {}],
        damage=3,
    ),
    _move(
        "kick",
        0.9,
        [{}, pose(thigh_r=-40, shin_r=-80), pose(thigh_r=105, shin_r=0, spine=30, arm=(0, 0, 60)), {}],
        damage=5,
        buttons=("x",),
    ),
)
_CROUCH = pose(thigh=45, shin=-90, neck=-20)
_REARED = pose(root=40, neck=15, wing=(0, 0, 45), thigh_b1=50, thigh_a1=50)
_ON_ITS_SIDE = pose(root=(0, 0, 88), neck=-30, thigh=30, shin=-70, wing=(0, -75))

MONSTER_MOVEMENT = (
    Motion(
        "rest", 3, [pose(tail=(0, yaw), neck=(-10, -yaw), wing=(0, 0, -20)) for yaw in (15, -15)], loops=True
    ),
    Motion("prowl", 1.3, gait(28, 40, sides="ab"), 1.5, loops=True),
    Motion("hobble", 1.8, gait(18, 35, sides="ab", root=(0, 0, 14), neck=-40, tail=25), 0.9, loops=True),
    Motion(
        "roar",
        1.8,
        [{}, *(pose(spine=15, neck=(40, yaw), snout=25, wing=(0, 0, 55)) for yaw in (20, -20)), {}],
    ),
    Motion("stagger", 1, [{}, pose(root=(0, 20, -25), neck=(10, 50)), {}], -0.8),
    Motion("collapse", 1.8, [{}, _REARED, _ON_ITS_SIDE]),
)
MONSTER_FAST_DISPLACEMENT = (
    Motion("gallop", 0.7, gait(48, 70, sides="ab", neck=-25, tail=-15, wing=(0, -40)), 4, loops=True),
    Motion("spring back", 0.9, [_CROUCH, pose(root=15, wing=(0, 0, 60)), _CROUCH], -3, hop_metres=0.7),
)
MONSTER_ATTACK = (
    Motion(
        "bite",
        1.3,
        [{}, pose(neck=40, wing=(0, -30)), pose(root=-10, neck=-45, wing=(0, 35)), {}],
        0.7,
        damage=10,
    ),
    Motion(
        "tail whip",
        2,
        [{}, *(pose(root=(0, yaw), tail=(10, bend)) for yaw, bend in ((-30, 25), (190, -30), (360, 0)))],
        damage=14,
    ),
    Motion("stomp", 1.8, [{}, _REARED, _CROUCH, {}], damage=22),
    Motion(
        "pounce",
        1.3,
        [_CROUCH, pose(root=15, thigh=-40), pose(root=-15, thigh=55), _CROUCH],
        2.4,
        hop_metres=1,
        damage=20,
    ),
)
