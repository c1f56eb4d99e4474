"""Noticing a file that was replaced by one of the same size and modification time.

A file system's own change time tells that it may have been, and a hash whether it was. So a copy of the captures
is read once, and is not decoded again. A bucket needs none of this, since an ETag follows the content.
"""

from collections.abc import Callable
from typing import BinaryIO, TypedDict

import xxhash

from wildworld_assets.storage import FileInfo

_CHUNK_BYTES = 2**22


class Content(TypedDict):
    version: str
    touched_ns: int
    hash: str
    first_hash: str
    """Of the first file that had this version."""


Contents = dict[str, Content]
"""By file name."""


def is_untouched(info: FileInfo, known: Content | None) -> bool:
    return known is not None and (known["version"], known["touched_ns"]) == (info.version, info.touched_ns)


def true_version(info: FileInfo, known: Content | None) -> str:
    if known and known["version"] == info.version and known["hash"] != known["first_hash"]:
        return f"{info.version}-{known['hash']}"
    return info.version


def read_content(
    file: BinaryIO, info: FileInfo, known: Content | None, check_in: Callable[[], None]
) -> Content:
    """`check_in` is called for each chunk, and may raise to stop the reading."""
    hasher = xxhash.xxh3_128()
    while chunk := file.read(_CHUNK_BYTES):
        check_in()
        hasher.update(chunk)
    found = hasher.hexdigest()
    first_hash = known["first_hash"] if known and known["version"] == info.version else found
    return Content(version=info.version, touched_ns=info.touched_ns, hash=found, first_hash=first_hash)
