"""Action Following: what the judge is asked about a segment, and how its verdict is read."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from wildworld_assets.hashing import digest
from wildworld_assets.llm import Frames, Part, Question, spread

MAX_FRAMES_PER_VIDEO = 8

_TASK = (
    "You are checking a video model against a recording of a game. Two series of frames follow, both in "
    "time order and covering the same moments. Decide whether the player performs the same action in both. "
    "The player is the character that the camera follows, or the viewer if the game is in first person. "
    "Disregard picture quality, lighting, scenery and what monsters and other characters do."
)
CRITERIA = {
    "movement": (
        "This is ordinary movement, such as standing, walking, running or turning. Answer 1 if the player "
        "keeps still in both, or moves at a like pace in roughly the same direction. Footfalls need not match. "
        "Answer 0 if only one moves, if they head different ways, or if one dodges or attacks."
    ),
    "fast_displacement": (
        "This is a sudden displacement, such as a dodge, roll, dash, jump or being knocked away. Answer 1 if "
        "both show the same kind of burst in roughly the same direction. The distance need not match. "
        "Answer 0 if the generated player only walks or stands, goes another way, or makes another move."
    ),
    "attack": (
        "This is an attack. Answer 1 if both show the same kind of attack, such as an overhead swing, a sweep, "
        "a thrust or a shot, with the weapon taking a like path. Whether it hits, and its effects, do not "
        "matter. Answer 0 if the generated player does not attack, or makes a clearly different attack."
    ),
    None: (
        "The kind of action is not known. Answer 1 if the player's body and weapon move in the same way in "
        "both, allowing for small differences of timing. Otherwise answer 0."
    ),
}
_ANSWER = "Reply with one digit and nothing else: 1 for the same action, 0 for a different one."

_DECORATION = r"""[\s*`"'{}\[\]()]*"""
_VERDICT = re.compile(
    rf"{_DECORATION}(?:json)?{_DECORATION}(?:(?:final )?(?:verdict|answer|score){_DECORATION}[:=]{_DECORATION})?"
    rf"([01])\.?{_DECORATION}",
    re.IGNORECASE,
)

Jpegs = Callable[[], Sequence[bytes]]
"""Gives all of a clip's frames, when they are needed."""


def read_verdict(reply: str) -> int:
    """A digit that stands alone, in the reply or on a line of it. A digit inside a sentence is no verdict."""
    texts = (" ".join(text.split()) for text in (reply, *reply.splitlines()))
    verdicts = {found[1] for text in texts if len(text) < 60 and (found := _VERDICT.fullmatch(text))}
    if len(verdicts) != 1:
        raise ValueError("the verdict is unreadable")
    return int(verdicts.pop())


def segment_question(
    segment: dict[str, Any], true: Jpegs, generated: Jpegs, *, videos_key: str, max_frames: int
) -> Question:
    """`videos_key` stands for the content of both videos."""
    span = range(segment["first_index"], segment["last_index"] + 1)
    shown = spread(span, max(1, min(MAX_FRAMES_PER_VIDEO, max_frames // 2)))
    prompt = f"{_TASK}\n\n{CRITERIA[segment['category']]}"

    def parts() -> list[Part]:
        recorded, made = (Frames([jpegs[frame] for frame in shown]) for jpegs in (true(), generated()))
        return [prompt, "The recording:", recorded, "The generated video:", made, _ANSWER]

    return Question(digest([videos_key, shown, prompt, _ANSWER]), parts)
