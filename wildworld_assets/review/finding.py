"""One thing that preflight found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    topic: str
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str | None = None


def judged(topic: str, message: str, *, is_good: bool, remedy: str, fatal: bool = False) -> Finding:
    return (
        Finding(topic, "ok", message)
        if is_good
        else Finding(topic, "error" if fatal else "warning", message, remedy)
    )
