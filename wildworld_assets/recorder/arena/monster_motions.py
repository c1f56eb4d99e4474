"""What monsters do, whatever their body plan. Ids are places in a bank: add only at the end."""

from wildworld_assets.recorder.arena.motion import Motion, gait, pose

_CROUCH = pose(thigh=45, shin=-90, neck=-20)
_REARED = pose(root=40, neck=15, wing=(0, 0, 45), thigh_b1=50, thigh_a1=50)
_ON_ITS_SIDE = pose(root=(0, 0, 88), neck=-30, thigh=30, shin=-70, wing=(0, -75))

MOVEMENT = (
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
FAST_DISPLACEMENT = (
    Motion("gallop", 0.7, gait(48, 70, sides="ab", neck=-25, tail=-15, wing=(0, -40)), 4, loops=True),
    Motion("spring back", 0.9, [_CROUCH, pose(root=15, wing=(0, 0, 60)), _CROUCH], -3, hop_metres=0.7),
)
ATTACK = (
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
