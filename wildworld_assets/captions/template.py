"""Captions written from the engine's own state, with no model."""

from collections import Counter
from typing import Any

import polars as pl

from wildworld_assets.capture.spec import NameKind, Names
from wildworld_assets.curation.kept_frames import ACTION, conditions
from wildworld_assets.wording import counted, duration, listed

TEMPLATE_SOURCE = "template"

Row = dict[str, Any]

_MAIN_ACTIONS = 3


def called(names: Names, kind: NameKind, id_: int | None) -> str | None:
    if id_ is None:
        return None
    name = names.of(kind, id_)
    return f"the {name}" if name else f"{'character' if kind == 'npc' else kind} {id_}"


def action_in_words(names: Names, weapon_id: int | None, bank_id: int | None, motion_id: int | None) -> str:
    if name := names.of_action(weapon_id, bank_id, motion_id).name:
        return name
    if motion_id is None:
        return "an unknown action"
    return f"motion {motion_id}" + ("" if bank_id is None else f" of bank {bank_id}")


def movement_in_words(movement: str) -> str:
    return "presses no movement key" if movement == "still" else f"moves {movement}"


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
    """For a row of `action_segments`."""
    action = action_in_words(names, *(segment[column] for column in ACTION))
    doing = movement_in_words(segment["movement"]) if segment.get("movement") else f"performs {action}"
    opening = _sentence(f"{_who(segment, names)} {doing}{_setting(segment, names)}")
    return " ".join([opening, *_outcome(segment)])


def sample_caption(sample: Row, segments: pl.DataFrame, names: Names, fps: float) -> str:
    """For a row of `whole_samples`, and that sample's segments."""
    frames_per_action: Counter[str] = Counter()
    for *action, frames in segments.select(*ACTION, "frames").iter_rows():
        frames_per_action[action_in_words(names, *action)] += frames
    main_actions = listed([action for action, _ in frames_per_action.most_common(_MAIN_ACTIONS)])
    verb = {"combat": "fights", "travel": "travels"}.get(sample["mode"], "plays")
    opening = f"{_who(sample, names)} {verb}{_setting(sample, names)} for {duration(sample['frames'] / fps)}"
    doing = movement_in_words(sample["movement"]) if sample.get("movement") else f"performs {main_actions}"
    return " ".join([_sentence(opening), f"The player mostly {doing}.", *_outcome(sample)])
