from tests.support.captures import make_capture, state
from tests.support.commands import table, update


def test_segments_tile_their_sample_and_say_what_the_engine_logged(captures, out):
    states = [state(step) for step in range(100)]
    for tick in states[90:95]:
        tick["npc"]["list"][0]["motion_id"] = None
    for tick in states[97:]:
        tick["monster"]["list"][0] |= {"hp": 0, "cond": "stun"}
    make_capture(captures / "s", states=states)
    update(captures, out)
    segments = table(out, "segment_captions")
    assert segments.select("first_tick", "last_tick", "motion_id", "source").rows() == [
        (first, last, motion, "template")
        for first, last, motion in [(0, 39, 1), (40, 79, 3), (80, 89, 7), (90, 94, None), (95, 99, 7)]
    ]
    assert segments["caption"][1] == (
        "The ranger, armed with the spear, performs thrust against the stone boar in the quarry. "
        "The player deals 25 damage and the player takes 10 damage."
    )
    assert segments["caption"][4].endswith(
        "(stun) in the quarry. The player deals 875 damage and a monster dies."
    )
    assert "3.3 s" in table(out, "sample_captions")["caption"].item()


def test_a_monster_that_leaves_is_not_taken_for_damage_to_the_next_in_the_list(captures, out):
    states = [state(0) | {"timestamp_ms": state(step)["timestamp_ms"]} for step in range(90)]
    for step, tick in enumerate(states):
        tick["monster"] = {"list": [{"type_id": 21, "hp": hp} for hp in (900, 100)[step >= 50 :]]}
    make_capture(captures / "s", 90, states=states, names={})
    update(captures, out)
    assert table(out, "segment_captions")["caption"].to_list() == [
        "Character 2, armed with weapon 4, performs motion 1 of bank 0 against monster 21 in stage 1."
    ]
