"""Folders and buckets behind one interface."""

from pathlib import Path

from wildworld_assets.errors import UsageError
from wildworld_assets.storage.base import FileInfo, Listing, Store, remove
from wildworld_assets.storage.local import LocalStore

__all__ = ["FileInfo", "Listing", "LocalStore", "Store", "open_store", "remove"]


def open_store(location: str | Path) -> Store:
    """The store at a folder's path or at s3://bucket/prefix."""
    if str(location).startswith("s3://"):
        from wildworld_assets.storage.s3 import S3Store

        return S3Store(str(location))
    if "://" in str(location):
        raise UsageError(
            f"{str(location).partition('://')[0]}:// is not supported. Give a folder or s3://bucket/prefix."
        )
    return LocalStore(Path(location))
