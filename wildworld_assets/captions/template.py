"""Captions of segments and windows, written from the engine's own state, with no model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from wildworld_assets.curation.kept_frames import ACTION, conditions
from wildworld_assets.sources.description import NameKind, Names, SessionSpec
from wildworld_assets.wording import counted, duration, listed

TEMPLATE_SOURCE = "template"
Row = dict[str, Any]
_MAIN_ACTIONS = 3
# Up to this many changes of action are told as they come. Beyond it, each action is told once.
_MOST_CHANGES = 6
_MOST_ACTION_WORDS = 28
_MOST_KEYS = 4


def called(names: Names, kind: NameKind, id_: int | None) -> str | None:
    """What a caption calls the thing with this id, such as `the rifle` or `weapon 3`. None for no id."""
    if id_ is None:
        return None
    name = names.of(kind, id_)
    return f"the {name}" if name else f"{'character' if kind == 'npc' else kind} {id_}"


def action_in_words(names: Names, weapon_id: int | None, bank_id: int | None, motion_id: int | None) -> str:
    """The action's name in the session's description, or else its ids in words."""
    if name := names.of_action(weapon_id, bank_id, motion_id).name:
        return name
    if motion_id is None:
        return "an unknown action"
    return f"motion {motion_id}" + ("" if bank_id is None else f" of bank {bank_id}")


def movement_in_words(movement: str) -> str:
    """A verb phrase for a `movement` label, such as `moves forward`."""
    return "presses no movement key" if movement == "still" else f"moves {movement}"


def logged_action(run: Row, names: Names) -> str:
    """Of a frame or a segment: an agent's action, or else the character's motion."""
    return run.get("action_name") or action_in_words(names, *(run[column] for column in ACTION))


def task_sentence(task: str) -> str:
    """The log's own caption, closed so that another sentence can follow it."""
    return f"{task}." if task[-1].isalnum() else task


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _who(run: Row, names: Names) -> str:
    who = called(names, "npc", run["character_id"]) or "the player"
    weapon = called(names, "weapon", run["weapon_id"])
    return f"{who}, armed with {weapon}," if weapon else who


def _setting(run: Row, names: Names) -> str:
    words = ""
    if monster := called(names, "monster", run["monster_id"]):
        state = f" ({', '.join(found)})" if (found := conditions(run["monster_cond"])) else ""
        words += f" {'against' if run['mode'] == 'combat' else 'near'} {monster}{state}"
    if run["npc_count"] > 1:
        words += f" with {counted(run['npc_count'] - 1, 'companion')}"
    if stage := called(names, "stage", run["stage"]):
        words += f" in {stage}"
    return words


def _outcome(run: Row) -> list[str]:
    # The log shows that a monster lost health, not who struck it.
    striker = "the party" if run["npc_count"] > 1 else "the player"
    events = {
        f"{striker} deals {round(run['damage_dealt'], 1):,.10g} damage": run["damage_dealt"] > 0,
        f"the player takes {round(run['damage_taken'], 1):,.10g} damage": run["damage_taken"] > 0,
        "a monster dies": run["monster_died"],
        "the player falls": run["player_died"],
    }
    happened = [event for event, did_happen in events.items() if did_happen]
    return [_sentence(listed(happened))] if happened else []


def segment_caption(segment: Row, names: Names) -> str:
    """The caption of a row of `action_segments`."""
    action = logged_action(segment, names)
    doing = movement_in_words(segment["movement"]) if segment.get("movement") else f"performs {action}"
    opening = _sentence(f"{_who(segment, names)} {doing}{_setting(segment, names)}")
    task = [task_sentence(segment["task"])] if segment.get("task") else []
    return " ".join([*task, opening, *_outcome(segment)])


def sample_caption(sample: Row, segments: pl.DataFrame, names: Names, fps: float) -> str:
    """The caption of a row of `whole_samples`, given that sample's `segments`."""
    if tasks := sample.get("tasks"):
        return str(tasks[0]) if len(tasks) == 1 else " ".join(map(task_sentence, tasks))
    if "action_name" in segments.columns and segments["action_name"].count():
        # The picture after an episode's last step has no action.
        segments = segments.drop_nulls("action_name")
    frames_per_action: Counter[str] = Counter()
    for segment in segments.iter_rows(named=True):
        frames_per_action[logged_action(segment, names)] += segment["frames"]
    main_actions = listed([action for action, _ in frames_per_action.most_common(_MAIN_ACTIONS)])
    verb = {"combat": "fights", "travel": "travels"}.get(sample["mode"], "plays")
    opening = f"{_who(sample, names)} {verb}{_setting(sample, names)} for {duration(sample['frames'] / fps)}"
    doing = movement_in_words(sample["movement"]) if sample.get("movement") else f"performs {main_actions}"
    return " ".join([_sentence(opening), f"The player mostly {doing}.", *_outcome(sample)])


def scene_sentence(
    spec: SessionSpec, stage: int | None, character: int | None, weapon: int | None, mode: str | None,
    monster: int | None, companions: int,
) -> str:  # fmt: skip
    """Who does what and where, from ids. Empty if nothing is known. `monster` and `companions` are those in
    view.
    """
    names = spec.names
    who, place = called(names, "npc", character) or "the player", called(names, "stage", stage)
    arms, foe = called(names, "weapon", weapon), called(names, "monster", monster)
    doing = ""
    if foe:
        doing = f"{'fights' if mode == 'combat' else 'is near'} {foe}"
    elif mode == "travel":
        doing = "travels"
    if not (doing or place or arms or companions):
        return ""
    words = [f"{who}, armed with {arms}," if arms else who, doing or ("is" if place else "plays")]
    if place:
        words.append(f"in {place}")
    if companions:
        words.append(f"with {'a companion' if companions == 1 else counted(companions, 'companion')}")
    return _sentence(" ".join(words))


def input_action(movement: str | None, turn: int) -> str | None:
    """A verb phrase for a movement and a turn, which is negative to the left. None if neither is known."""
    doings = []
    if movement not in (None, "still"):
        doings.append(f"moves {movement}")
    if turn:
        doings.append(f"turns {'left' if turn < 0 else 'right'}")
    return " and ".join(doings) or (movement and "stands still")


def _worth_telling(actions: Sequence[str]) -> list[str]:
    told = list(actions if len(actions) <= _MOST_CHANGES else dict.fromkeys(actions))
    while len(told) > 2 and " ".join(told).count(" ") >= _MOST_ACTION_WORDS:
        # How a window begins and ends matters most.
        del told[len(told) // 2]
    return told


def actions_sentence(actions: Sequence[str], *, subject: str) -> str:
    """The sentence that tells `actions` in order, after the words `subject`. Empty for none.

    Names stay as their game gives them, so the sentence is one that needs no endings on its verbs.
    """
    if not (told := _worth_telling(actions)):
        return ""
    in_order = ", then ".join(filter(None, [", ".join(told[:-1]), told[-1]]))
    return f"{subject} {in_order}."


def keys_sentence(keys: Sequence[str]) -> str:
    """The sentence that names the first few `keys`. Empty for none."""
    names = [
        key.replace("mouse_left", "the left mouse button").replace("mouse_right", "the right mouse button")
        for key in keys
    ]
    return f"They press {listed([name.replace('_', ' ') for name in names[:_MOST_KEYS]])}." if keys else ""


def outcome_sentence(dealt: float, taken: float, monster_deaths: int, player_deaths: int) -> str:
    """The sentence on damage dealt and taken and on deaths. Empty if there were none."""
    # The log shows that a monster lost health, not who struck it.
    events = {
        f"the enemy takes {dealt:,.10g} damage": dealt,
        f"the player takes {taken:,.10g} damage": taken,
        "a monster dies" if monster_deaths == 1 else f"{monster_deaths} monsters die": monster_deaths,
        "the player falls": player_deaths,
    }
    happened = [event for event, did_happen in events.items() if did_happen]
    return _sentence(listed(happened)) if happened else ""
