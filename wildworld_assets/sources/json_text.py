"""JSON as game tools write it, within limits that keep a bad file from exhausting the machine."""

import json
import re
from itertools import accumulate
from typing import Any

import orjson

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES, MAX_NESTING, LimitError
from wildworld_assets.errors import CaptureError, WildWorldError

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')


class EncodingError(CaptureError):
    """Text that is neither UTF-8 nor UTF-16."""


def text_encoding(first_bytes: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark. Leading NUL padding says nothing about it."""
    return "utf-8" if first_bytes.startswith(b"\0\0") else json.detect_encoding(first_bytes)


def not_text(where: str) -> str:
    """The message for a file or line that is not UTF-8."""
    return f"{where} is not UTF-8. It may be in a code page such as Windows-1252: save it as UTF-8."


def decode_text(content: bytes, name: str, error_type: type[WildWorldError] = EncodingError) -> str:
    """Strictly: a byte that would have to be guessed at is refused, with its line."""
    try:
        return content.decode(text_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise error_type(not_text(f"line {line:,} of {name}")) from error


def _is_too_deep(content: bytes) -> bool:
    brackets = content.translate(_SQUARE, _NOT_BRACKETS)
    # Each pass strips one level, which clears an ordinary line long before the exact count would.
    for _ in range(8):
        if not (brackets := brackets.replace(b"[]", b"")):
            return False
    brackets = _STRINGS.sub(b"", content).translate(_SQUARE, _NOT_BRACKETS)
    return any(depth > MAX_NESTING for depth in accumulate(1 if b == ord("[") else -1 for b in brackets))


def parse_json(text: str, where: str) -> Any:
    """Raises ValueError if `text` is not JSON. NaN and Infinity count as JSON."""
    content = text.encode()
    if len(content.rstrip(b"\n")) > MAX_DOCUMENT_BYTES:
        raise LimitError(where, "4 MiB")
    if _is_too_deep(content):
        raise LimitError(where, f"{MAX_NESTING} levels of nesting")
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        try:
            return json.loads(text.lstrip("\ufeff"))
        except RecursionError as error:
            raise LimitError(where, f"{MAX_NESTING} levels of nesting") from error
