"""People's verdicts on segments, and how often the judge agrees with them (the paper's section 5.2)."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from wildworld_assets.bench.intervals import estimate
from wildworld_assets.capture.json_text import decode_text
from wildworld_assets.errors import UsageError
from wildworld_assets.wording import listed

SegmentKey = tuple[str, str, int]
"""The model, the clip, and the segment's place in the clip from 0."""

_KEY_COLUMNS = ("model", "clip_id", "segment")
_VERDICT_COLUMN = re.compile(r"verdict(_.*|\d+)?")
_WORDS = {"1": 1, "yes": 1, "true": 1, "0": 0, "no": 0, "false": 0}
_NO_VERDICT = ("", "na", "n/a", "-")


def _records(text: str, source: str) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each line below the header, with its number. The header is the first line that has the columns."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for line in reader:
            names = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in line]
            if {*_KEY_COLUMNS} <= {*names} and any(map(_VERDICT_COLUMN.fullmatch, names)):
                for cells in reader:
                    yield reader.line_num, list(zip(names, map(str.strip, cells), strict=False))
                return
    raise UsageError(f"{source} needs a header with the columns {listed([*_KEY_COLUMNS, 'verdict'])}.")


def _whole(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", text)


def _segment(cells: Mapping[str, str], known: Collection[SegmentKey]) -> SegmentKey | None:
    model, clip, place = (cells.get(name, "") for name in _KEY_COLUMNS)
    number = int(_whole(place)) if re.fullmatch(r"\d{1,9}", _whole(place)) else -1
    # segments.csv puts a quote before text that a spreadsheet would take for a formula.
    keys = [(a, b, number) for a in (model, model.removeprefix("'")) for b in (clip, clip.removeprefix("'"))]
    return next((key for key in keys if key in known), None)


def read_verdicts(content: bytes, source: str, known: Collection[SegmentKey]) -> dict[SegmentKey, list[int]]:
    """Each segment's verdicts: from several lines, several `verdict_*` columns, or both. Blanks are skipped."""
    try:
        records = list(_records(decode_text(content, source, UsageError), source))
    except csv.Error as error:
        raise UsageError(f"{source} is not a CSV file: {error}. Save it as CSV.") from error
    verdicts = defaultdict(list)
    for line, cells in records:
        for name, text in cells:
            if not _VERDICT_COLUMN.fullmatch(name) or text.lower() in _NO_VERDICT:
                continue
            if (verdict := _WORDS.get(_whole(text.lower()))) is None:
                raise UsageError(f"{source}, line {line}: the verdict is {text[:40]!r}, but must be 1 or 0.")
            if (segment := _segment(dict(cells), known)) is None:
                named = ", ".join(dict(cells).get(column, "")[:80] for column in _KEY_COLUMNS)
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
