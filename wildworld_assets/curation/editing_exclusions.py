"""Adding and removing entries of exclusions.yaml. The file is the user's, so all else in it stays byte for byte."""

import codecs
import math
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from filelock import FileLock

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES, mebibytes
from wildworld_assets.curation.exclusions import (
    EXCLUSIONS_KEY,
    Exclusion,
    exclusions_content,
    exclusions_key,
    parse_exclusions,
)
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.storage import LocalStore, Store
from wildworld_assets.storage.local import disk_errors, scratch_home

Span = tuple[int, int]
"""Places in the text; the end is not included."""
Edit = Callable[[str, list[Exclusion]], tuple[str, list[Exclusion]]]
"""From the text and its entries: the new text, and the entries that it must then hold."""
_NEW_FILE = "# Left out of the dataset by the next `wildworld run`. Yours to edit.\n"
# The encodings that YAML allows, by the mark that a file starts with.
_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_ATTEMPTS = 5


@dataclass
class _List:
    """Where the list of entries is in the text."""

    start: int | None = None
    """Just inside its bracket, or just after `exclude:` if it has no entries. None if the file has neither."""
    in_brackets: bool = False
    entries: list[Span] = field(default_factory=list)
    scalars: list[Span] = field(default_factory=list)


def _find_list(text: str) -> _List:
    found, depth, list_depth, previous = _List(), 0, None, None
    for event in yaml.parse(text, yaml.CBaseLoader):
        assert event.start_mark
        assert event.end_mark
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.CollectionEndEvent):
            if depth == list_depth:
                break
            depth -= 1
        elif isinstance(event, yaml.NodeEvent) and depth == list_depth:
            found.entries.append((start, end))
        elif list_depth is None and isinstance(event, yaml.SequenceStartEvent):
            found.start, found.in_brackets, list_depth = end, bool(event.flow_style), depth + 1
        elif list_depth is None and previous == "exclude":
            return _List(end)
        # The end of an indented mapping has no text, and is marked beyond any comments that follow it.
        if found.entries and end > start:
            found.entries[-1] = found.entries[-1][0], end
        if isinstance(event, yaml.ScalarEvent):
            found.scalars.append((start, end))
        depth += isinstance(event, yaml.CollectionStartEvent)
        previous = getattr(event, "value", None)
    return found


def _line_end(text: str, place: int) -> int:
    """Just after the line break that ends the text before `place`."""
    return text.index("\n", place - 1) + 1


def _dash_line(text: str, entry_start: int) -> tuple[int, str]:
    """The start and the indentation of the line with an entry's dash."""
    start = text.rfind("\n", 0, entry_start) + 1
    while not (dash := re.match(r"( *)-", text[start : entry_start + 1])) and start:
        start = text.rfind("\n", 0, start - 1) + 1
    return start, dash[1] if dash else ""


def _line_break(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _with_entry(text: str, entry: Exclusion) -> str:
    def quoted(value: object) -> str:
        if isinstance(value, int):
            return str(value)
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()

    fields = entry.model_dump(exclude_defaults=True)
    written = "{" + ", ".join(f"{name}: {quoted(value)}" for name, value in fields.items()) + "}"
    found, newline = _find_list(text), _line_break(text)
    if found.start is None:
        return f"{text}exclude:{newline}  - {written}{newline}"
    if found.in_brackets:
        place = found.entries[-1][1] if found.entries else found.start
        added = f",{newline}  {written}" if found.entries else written
    else:
        place = _line_end(text, found.entries[-1][1] if found.entries else found.start)
        indent = _dash_line(text, found.entries[-1][0])[1] if found.entries else "  "
        added = f"{indent}- {written}{newline}"
    return text[:place] + added + text[place:]


def _without_entry(text: str, index: int) -> str:
    """Comments within the entry's lines stay, on lines of their own."""
    found = _find_list(text)
    (start, end), indent = found.entries[index], "  "
    if not found.in_brackets:
        (start, indent), end = _dash_line(text, start), _line_end(text, end)
    elif comma := re.match(r"(\s|#.*)*,", text[end:]):
        end += comma.end()
    elif index and (comma := re.fullmatch(r"\s*,\s*", text[found.entries[index - 1][1] : start])):
        start -= comma.end()
    edges = [start, *(edge for span in found.scalars if start <= span[0] < end for edge in span), end]
    between_scalars = (text[first:stop] for first, stop in zip(edges[::2], edges[1::2], strict=True))
    comments = [comment for gap in between_scalars for comment in re.findall(r"#[^\r\n]*", gap)]
    return (
        text[:start] + "".join(f"{indent}{comment}{_line_break(text)}" for comment in comments) + text[end:]
    )


def _edited(content: bytes, edit: Edit, source: str) -> bytes:
    entries = parse_exclusions(content, source)
    mark, encoding = next(
        (pair for pair in _ENCODINGS.items() if content.startswith(pair[0])), (b"", "utf-8")
    )
    text = content.removeprefix(mark).decode(encoding) or _NEW_FILE
    text, wanted = edit(text if text.endswith("\n") else text + _line_break(text), entries)
    if wanted == entries:
        return content
    if len(edited := mark + text.encode(encoding)) > MAX_DOCUMENT_BYTES:
        raise UsageError(
            f"{source} would be over the limit of {mebibytes(MAX_DOCUMENT_BYTES)}. Merge entries."
        )
    refusal = UsageError(
        f"{source} is laid out in a way that cannot be edited safely. Make this change by hand."
    )
    try:
        if parse_exclusions(edited, source) != wanted:
            raise refusal
    except UsageError as error:
        raise refusal from error
    return edited


def _replace_if_unchanged(out: Store, key: str, old: bytes, new: bytes) -> bool:
    """An editor takes no lock, so the file is compared at the last moment."""
    if not isinstance(out, LocalStore):
        if is_unchanged := exclusions_content(out, key) == old:
            out.write(key, new)
        return is_unchanged
    # The user's file may be a link into a repository, and have permissions of its own.
    target = (out.root / key).resolve()
    with disk_errors("write", target), tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        (scratch := Path(folder) / "partial").write_bytes(new)
        if target.exists():
            shutil.copymode(target, scratch)
        if is_unchanged := exclusions_content(out, key) == old:
            scratch.replace(target)
    return is_unchanged


def _change(out: Store, edit: Edit) -> None:
    with FileLock(scratch_home() / f"exclusions-{digest(out.uri())}.lock"):
        for _ in range(_ATTEMPTS):
            key = exclusions_key(out) or EXCLUSIONS_KEY
            old = exclusions_content(out, key)
            new = _edited(old, edit, out.uri(key))
            if new == old or _replace_if_unchanged(out, key, old, new):
                return
    raise StorageError(f"{out.uri(key)} keeps changing, so it was left alone. Try again.")


def add_exclusion(out: Store, entry: Exclusion) -> None:
    """Appends the entry, unless the file has it."""

    def edit(text: str, entries: list[Exclusion]) -> tuple[str, list[Exclusion]]:
        return (text, entries) if entry in entries else (_with_entry(text, entry), [*entries, entry])

    _change(out, edit)


def remove_exclusion(out: Store, entry: Exclusion) -> None:
    """Removes each entry that was typed as this one."""

    def edit(text: str, entries: list[Exclusion]) -> tuple[str, list[Exclusion]]:
        for index in reversed(range(len(entries))):
            if entries[index] == entry:
                text = _without_entry(text, index)
        return text, [other for other in entries if other != entry]

    _change(out, edit)
