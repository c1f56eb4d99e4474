"""A window's caption in plain words: the scene once, the actions in order, then the outcome."""

from collections.abc import Sequence

from wildworld_assets.captions.template import called
from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.wording import counted, listed

# Up to this many changes of action are told as they come. Beyond it, each action is told once.
_MOST_CHANGES = 6
_MOST_ACTION_WORDS = 28
_MOST_KEYS = 4


def scene_sentence(
    spec: SessionSpec, stage: int | None, character: int | None, weapon: int | None, mode: str | None,
    monster: int | None, companions: int,
) -> str:  # fmt: skip
    """`monster` and `companions` are those in view."""
    names = spec.names
    who, place = called(names, "npc", character) or "the player", called(names, "stage", stage)
    arms, foe = called(names, "weapon", weapon), called(names, "monster", monster)
    doing = (
        f"{'fights' if mode == 'combat' else 'is near'} {foe}"
        if foe
        else "travels"
        if mode == "travel"
        else ""
    )
    if not (doing or place or arms or companions):
        return ""
    words = [
        f"{who}, armed with {arms}," if arms else who,
        doing or ("is" if place else "plays"),
        place and f"in {place}",
        companions and f"with {'a companion' if companions == 1 else counted(companions, 'companion')}",
    ]
    return _sentence(" ".join(word for word in words if isinstance(word, str)))


def input_action(movement: str | None, turn: int) -> str | None:
    """`turn` is negative to the left."""
    doings = [f"moves {movement}"] * (movement not in (None, "still"))
    doings += [f"turns {'left' if turn < 0 else 'right'}"] * bool(turn)
    return " and ".join(doings) or (movement and "stands still")


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _worth_telling(actions: Sequence[str]) -> list[str]:
    told = list(actions if len(actions) <= _MOST_CHANGES else dict.fromkeys(actions))
    while len(told) > 2 and " ".join(told).count(" ") >= _MOST_ACTION_WORDS:
        # How a window begins and ends matters most.
        del told[len(told) // 2]
    return told


def actions_sentence(actions: Sequence[str], *, are_inputs: bool) -> str:
    """Names stay as their game gives them, so the sentence is one that needs no endings on its verbs."""
    if not (told := _worth_telling(actions)):
        return ""
    in_order = ", then ".join(filter(None, [", ".join(told[:-1]), told[-1]]))
    return f"The player {in_order}." if are_inputs else f"We see the player {in_order}."


def keys_sentence(keys: Sequence[str]) -> str:
    names = [
        key.replace("mouse_left", "the left mouse button").replace("mouse_right", "the right mouse button")
        for key in keys
    ]
    return f"They press {listed([name.replace('_', ' ') for name in names[:_MOST_KEYS]])}." if keys else ""


def outcome_sentence(dealt: float, taken: float, monster_deaths: int, player_deaths: int) -> str:
    # The log shows that a monster lost health, not who struck it.
    events = {
        f"the enemy takes {dealt:,.10g} damage": dealt,
        f"the player takes {taken:,.10g} damage": taken,
        "a monster dies" if monster_deaths == 1 else f"{monster_deaths} monsters die": monster_deaths,
        "the player falls": player_deaths,
    }
    happened = [event for event, did_happen in events.items() if did_happen]
    return _sentence(listed(happened)) if happened else ""
