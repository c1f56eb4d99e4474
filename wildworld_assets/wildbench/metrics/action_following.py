"""Action Following: what the judge is asked, how its verdict is read, and how often it agrees with people."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from wildworld_assets.errors import CaptureError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.llm import Frames, Part, Question, evenly_spaced
from wildworld_assets.sources.logs.csv_cells import Sheet
from wildworld_assets.wording import listed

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
_RESAMPLES = 2000
SegmentKey = tuple[str, str, int]
"""The model, the clip, and the segment's index in the clip from 0."""
_KEY_COLUMNS = ("model", "clip_id", "segment")
_VERDICT_COLUMN = re.compile(r"verdict(_.*|\d+)?")
_WORDS = {"1": 1, "yes": 1, "true": 1, "0": 0, "no": 0, "false": 0}
_NO_VERDICT = ("", "na", "n/a", "-")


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
    shown = evenly_spaced(span, max(1, min(MAX_FRAMES_PER_VIDEO, max_frames // 2)))
    prompt = f"{_TASK}\n\n{CRITERIA[segment['category']]}"

    def parts() -> list[Part]:
        recorded, made = (Frames([jpegs[frame] for frame in shown]) for jpegs in (true(), generated()))
        return [prompt, "The recording:", recorded, "The generated video:", made, _ANSWER]

    return Question(digest([videos_key, shown, prompt, _ANSWER]), parts)


def estimate(by_clip: Sequence[Sequence[float]]) -> dict[str, Any] | None:
    """The mean of all the values. Whole clips are resampled, since one clip's segments go together.

    None with no value. A single clip has no interval.
    """
    clips = [values for values in by_clip if values]
    if not clips:
        return None
    sums, counts = np.array([(sum(values), len(values)) for values in clips], np.float64).T
    low = high = None
    if len(clips) > 1:
        interval = stats.bootstrap(
            (sums, counts),
            lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
            paired=True,
            n_resamples=_RESAMPLES,
            method="percentile",
            random_state=np.random.default_rng(0),
        ).confidence_interval
        low, high = float(interval.low), float(interval.high)
    return {"value": float(sums.sum() / counts.sum()), "low": low, "high": high, "count": int(counts.sum())}


def _records(content: bytes, source: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line below the header: its number, and its cells by their columns' names in snake case."""
    try:
        sheet = Sheet(content, source, wanted=(*_KEY_COLUMNS, "verdict"), is_a_log=False)
    except CaptureError as error:
        raise UsageError(str(error)) from error
    columns = {
        re.sub(r"[\s-]+", "_", title.lower()): sheet.texts(title).fill_null("") for title in sheet.titles
    }
    if len(columns) < len(sheet.titles):
        raise UsageError(f"{source} has two columns whose names differ only in case or spacing. Rename one.")
    if not ({*_KEY_COLUMNS} <= {*columns} and any(map(_VERDICT_COLUMN.fullmatch, columns))):
        raise UsageError(f"{source} needs a header with the columns {listed([*_KEY_COLUMNS, 'verdict'])}.")
    for row, line in enumerate(sheet.lines):
        yield line, {name: cells[row] for name, cells in columns.items()}


def _whole(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", text)


def _segment(cells: Mapping[str, str], known: Collection[SegmentKey]) -> SegmentKey | None:
    model, clip, index = (cells.get(name, "") for name in _KEY_COLUMNS)
    number = int(_whole(index)) if re.fullmatch(r"\d{1,9}", _whole(index)) else -1
    # The sheet takes a leading apostrophe for a spreadsheet's mark of text, but a name may start with one.
    keys = [(a, b, number) for a in (model, f"'{model}") for b in (clip, f"'{clip}")]
    return next((key for key in keys if key in known), None)


def read_verdicts(content: bytes, source: str, known: Collection[SegmentKey]) -> dict[SegmentKey, list[int]]:
    """Each segment's verdicts: from several lines, several `verdict_*` columns, or both. Blanks are skipped."""
    verdicts = defaultdict(list)
    for line, cells in _records(content, source):
        for name, text in cells.items():
            if not _VERDICT_COLUMN.fullmatch(name) or text.lower() in _NO_VERDICT:
                continue
            if (verdict := _WORDS.get(_whole(text.lower()))) is None:
                raise UsageError(f"{source}, line {line}: the verdict is {text[:40]!r}, but must be 1 or 0.")
            if (segment := _segment(cells, known)) is None:
                named = ", ".join(cells.get(column, "")[:80] for column in _KEY_COLUMNS)
                raise UsageError(
                    f"{source}, line {line}: no segment that is being scored is called {named}. "
                    "Use the model, clip_id and segment of bench_results/segments.csv."
                )
            verdicts[segment].append(verdict)
    if not verdicts:
        raise UsageError(f"{source} holds no verdict. Put 1 or 0 in its verdict column.")
    return dict(verdicts)


def agreement(
    people: Mapping[SegmentKey, list[int]], judge: Mapping[SegmentKey, int | None]
) -> dict[str, Any]:
    """Over the segments on which the people agree. Where the judge gave no verdict, it does not agree."""
    unanimous = {segment: verdicts[0] for segment, verdicts in people.items() if len(set(verdicts)) == 1}
    by_clip = defaultdict(list)
    for segment, verdict in sorted(unanimous.items()):
        by_clip[segment[1]].append(100.0 * (judge.get(segment) == verdict))
    return {
        "segments": len(people),
        "discarded": len(people) - len(unanimous),
        "without_judge": sum(judge.get(segment) is None for segment in unanimous),
        "agreement": estimate(list(by_clip.values())),
    }
