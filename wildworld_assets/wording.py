"""Numbers, lists and validation errors in words, and the name that a typo was meant to be."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from pydantic import BeforeValidator, ValidationError

from wildworld_assets.errors import UsageError

_ALIKE = 0.8
ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""For a setting that is one of a few words."""


def duration(seconds: float) -> str:
    """Such as `250 ms`, `12.5 s`, `3 min 20 s` or `8 h 0 min`, without a sign."""
    seconds = abs(seconds)
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if round(seconds) < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{:,} h {} min".format(*divmod(round(seconds / 60), 60))


def counted(count: int, noun: str) -> str:
    """Such as `1 clip` or `1,200 clips`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object]) -> str:
    """`a, b and c`."""
    words = [str(item) for item in items]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def some_of(items: Sequence[str], most: int) -> str:
    """`a, b and 3 more`."""
    return listed([*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items)


def _shown(value: object) -> str:
    return (value if isinstance(value, str) else reprlib.repr(value))[:40]


def sentence(text: str) -> str:
    """With a full stop, so that another sentence can follow."""
    return text if text.endswith(".") else f"{text}."


def invalid_keys(error: ValidationError, known_keys: Iterable[str] = ()) -> str:
    """Each refused value, by its dotted key."""
    known = list(known_keys)
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            moved = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
            hint = f" (did you mean {moved[0]}?)" if moved else did_you_mean(key, known)
            problems.append(f"unknown key {key}{hint}")
        elif problem["type"] == "missing":
            problems.append(f"{key} is missing")
        elif problem["type"] == "value_error":
            problems.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": "))
        else:
            rule = "must hold keys and values" if problem["type"] == "model_type" else problem["msg"]
            rule = rule.replace("Input should", "must")
            problems.append(f"{key or 'it'} is {_shown(problem['input'])!r} but {rule}")
    return "; ".join(problems)


def height_and_width(size: str) -> tuple[int, int]:
    """From the text of `--size`."""
    if not (sides := re.fullmatch(r"\s*([0-9]{1,18})\s*[xX×,]\s*([0-9]{1,18})\s*", size)):
        raise UsageError(f"--size is {size!r} but must be the height and the width, such as 544x960.")
    return int(sides[1]), int(sides[2])


def change_in_words(key: str, before: object, now: object) -> str:
    """A setting's change, as `key: before -> now`."""
    old, new = ("not set" if value is None else "on" if value == {} else value for value in (before, now))
    return f"{key}: {old} -> {new}"


def bare(name: str) -> str:
    """Without letter case and the marks between words, so that `Motion ID` and `motionId` are `motion_id`."""
    return re.sub(r"[\s_-]", "", name.lower())


def _likeness(name: str, known: str) -> float:
    name, known = bare(name), bare(known)
    if name == known:
        return 1
    has_swapped_letters = len(name) > 2 and name[0] == known[0] and sorted(name) == sorted(known)
    has_a_wrong_letter = (
        len(name) == len(known) > 3 and name[0] == known[0] and sum(map(str.__ne__, name, known)) == 1
    )
    if has_swapped_letters or has_a_wrong_letter or name == f"{known}.txt":
        return _ALIKE
    return SequenceMatcher(None, name, known).ratio() if len(name) < 2 * len(known) else 0


def is_typo_of(name: str, known: str) -> bool:
    """Whether `name` is close to `known`, but not the same."""
    return name != known and _likeness(name, known) >= _ALIKE


def meant_by(name: str, known: Iterable[str]) -> str | None:
    """The known name that is closest to this unknown one, if any is close."""
    closest = max(sorted(known), key=lambda one: _likeness(name, one), default=None)
    return closest if closest and is_typo_of(name, closest) else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, with a space before it. Empty if no `known` name is close."""
    return f" (did you mean {meant}?)" if (meant := meant_by(name, known)) else ""
