"""The product's errors, as Dagster should show them."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from wildworld_assets.errors import WildWorldError
from wildworld_assets.stages.project import Observer
from wildworld_assets.storage.removal import removal_notes


@contextmanager
def plain_failures(observer: Observer) -> Iterator[None]:
    """An error that stops a whole run fails it with just its message. What was removed goes in its log."""
    told = removal_notes(observer.guard)
    try:
        yield
    except WildWorldError as error:
        observer.run_stopped(error)
        raise dg.Failure(str(error)) from None
    finally:
        for note in removal_notes(observer.guard):
            if note not in told:
                dg.get_dagster_logger().warning(note)
