"""The one place where stored files are deleted."""

import logging
from collections.abc import Iterable, Mapping

from wildworld_assets.storage.base import Guard, Store
from wildworld_assets.wording import counted

logger = logging.getLogger(__name__)


def remove(store: Store, listed: Mapping[str, int | None] | Iterable[str], *, why: str = "") -> list[str]:
    """Deletes the keys that a receipt or an index of ours lists, and gives those that it deleted.

    A key may come with the size that was recorded for it. A file of another size is the user's by now, and
    stays, as does anything in a capture. With `why`, the removal is reported to the user. Without it, the
    files are our own bookkeeping, and are only logged.
    """
    removed = []
    for key, size_bytes in (listed if isinstance(listed, Mapping) else dict.fromkeys(listed)).items():
        if (found_bytes := store.size_bytes(key)) is None:
            continue
        if store.is_in_a_capture(key):
            store.guard.spared[store.uri(key)] = "it is part of a capture"
        elif size_bytes not in (None, found_bytes):
            store.guard.spared[store.uri(key)] = "it has changed since it was written"
        else:
            store.delete(key)
            logger.debug("removed %s", store.uri(key))
            removed.append(key)
    if why and removed:
        store.guard.removed.setdefault(why, []).extend(removed)
        for folder in {key.rpartition("/")[0] for key in removed}:
            store.drop_if_empty(folder)
    return removed


def removal_notes(guard: Guard) -> list[str]:
    """What has been removed and spared so far, in words."""
    notes = []
    for why, keys in guard.removed.items():
        folders = sorted({key.rpartition("/")[0] for key in keys})
        more = f" and {counted(len(folders) - 1, 'other folder')}" if folders[1:] else ""
        notes.append(f"Removed {counted(len(keys), 'file')} from {folders[0]}{more}: {why}.")
    return notes + [f"Left {uri} in place: {why}." for uri, why in guard.spared.items()]
