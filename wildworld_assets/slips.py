"""Names that were probably meant to be other names."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from pydantic import BeforeValidator

_ALIKE = 0.8
ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""For a setting that is one of a few words."""


def bare(name: str) -> str:
    """Without letter case and the marks between words, so that `Motion ID` and `motionId` are `motion_id`."""
    return re.sub(r"[\s_-]", "", name.lower())


def _likeness(name: str, known: str) -> float:
    name, known = bare(name), bare(known)
    if name == known:
        return 1
    has_swapped_letters = len(name) > 2 and name[0] == known[0] and sorted(name) == sorted(known)
    if has_swapped_letters or name == f"{known}.txt":
        return _ALIKE
    return SequenceMatcher(None, name, known).ratio() if len(name) < 2 * len(known) else 0


def is_slip_of(name: str, known: str) -> bool:
    return name != known and _likeness(name, known) >= _ALIKE


def meant_by(name: str, known: Iterable[str]) -> str | None:
    """The known name that is closest to this unknown one, if any is close."""
    closest = max(sorted(known), key=lambda one: _likeness(name, one), default=None)
    return closest if closest and is_slip_of(name, closest) else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    return f" (did you mean {meant}?)" if (meant := meant_by(name, known)) else ""
