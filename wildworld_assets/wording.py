"""Numbers, lists and validation errors in words."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from wildworld_assets.errors import UsageError


def duration(seconds: float) -> str:
    seconds = abs(seconds)
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if round(seconds) < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{:,} h {} min".format(*divmod(round(seconds / 60), 60))


def counted(count: int, noun: str) -> str:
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
            close = moved or difflib.get_close_matches(key, known, n=1, cutoff=0.75)
            problems.append(f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else ""))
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
    old, new = ("not set" if value is None else "on" if value == {} else value for value in (before, now))
    return f"{key}: {old} -> {new}"
