"""The titles that people give to columns of actions."""

import re
from collections.abc import Iterable

from wildworld_assets.wording import some_of

_ACTION_WORDS = frozenset(
    ("action", "actions", "act", "acts", "buttons", "btns", "control", "controls", "ctrl")
)
# These tell of an action, and are not the one that was taken.
_ABOUT_WORDS = frozenset(
    (
        "mask",
        "masks",
        "prob",
        "probs",
        "logprob",
        "logprobs",
        "logp",
        "logits",
        "dist",
        "space",
        "repeat",
        "names",
    )
)
_CONTROL = re.compile(
    r"(move|turn|look|strafe) (forwards?|backwards?|back|left|right|up|down)( left| right| up| down)?( delta)?"
    r"|forward|backward|steer|steering( angle)?|throttle|gas|brake"
)


def words_of(title: str) -> list[str]:
    """`moveLeft`, `MOVE_LEFT` and `move.left` are all `move` and `left`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+", title)]


def is_control(title: str) -> bool:
    """Whether it names one button or axis, as `MOVE_LEFT` and `throttle` do."""
    return bool(_CONTROL.fullmatch(" ".join(words_of(title))))


def looks_like_an_action(title: str) -> bool:
    words = words_of(title)
    has_its_word = not _ACTION_WORDS.isdisjoint(words) and words != ["ctrl"]
    return (has_its_word and _ABOUT_WORDS.isdisjoint(words)) or is_control(title)


def unmapped_action_warnings(extras: Iterable[str], log: str | None) -> list[str]:
    """For a log that gives no action, though some of its extras may be that."""
    titles = sorted(filter(looks_like_an_action, extras))
    warning = (
        f"{log} has {some_of(titles, 6)}, kept only as an extra, so the session has no actions. If that is the "
        "action, name it in fields.action."
    )
    return [warning] if titles else []
