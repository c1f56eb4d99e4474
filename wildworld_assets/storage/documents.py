"""JSON files that carry a format number, so that a later release's is refused and an earlier one's can be migrated."""

from typing import Any

import orjson

from wildworld_assets.errors import UsageError

FORMAT = 1


def encode_document(content: dict[str, Any], *, indent: bool = False) -> bytes:
    """`content` as JSON, with the format number added."""
    options = orjson.OPT_SERIALIZE_NUMPY | (orjson.OPT_INDENT_2 if indent else 0)
    return orjson.dumps({"format": FORMAT, **content}, option=options)


def decode_document(content: bytes, source: str) -> dict[str, Any]:
    """Raises ValueError for a damaged document, and refuses one from a later release."""
    document = orjson.loads(content)
    if not isinstance(document, dict) or not isinstance(version := document.pop("format", None), int):
        raise ValueError(f"{source} has no format number")
    if version > FORMAT:
        raise UsageError(f"{source} has format {version}, from a later release. Upgrade wildworld-assets.")
    return document
