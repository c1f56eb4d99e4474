"""A checkpoint's folder and its config. Reading these needs no torch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ValidationError

from wildworld_assets.engine.output import CHECKPOINTS, Output
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.model.presets import Method, Settings
from wildworld_assets.model.state_fields import StateFields
from wildworld_assets.storage import Store, open_store
from wildworld_assets.wording import did_you_mean, invalid_keys, some_of

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
NETWORK_VERSION: Final = 2


class TrainedOn(BaseModel, frozen=True):
    name: str
    hash: str
    train_sessions: list[str]
    train_videos: list[str]
    """The hashes of their pictures, which outlast a change of name."""


class Config(BaseModel, frozen=True):
    method: Method
    preset: str
    settings: Settings
    processes: int
    dataset: TrainedOn
    camera_unit: float = 1
    """The root mean square of how far the camera gets from its first position in a training window."""
    fields: StateFields | None = None
    step: int = 0
    """That of the last save."""
    weights_hash: str = ""
    network_version: Literal[1, 2] = NETWORK_VERSION

    @property
    def is_finished(self) -> bool:
        return self.step >= self.settings.steps


def _migrated(document: dict[str, Any]) -> dict[str, Any]:
    """The first release's configs name no network, and have settings that only its own network reads."""
    if "network_version" in document or not isinstance(settings := document.get("settings"), dict):
        return document
    known = {key: value for key, value in settings.items() if key in Settings.model_fields}
    return document | {"network_version": 1, "settings": known}


@dataclass(frozen=True)
class Checkpoint:
    store: Store
    name: str

    @classmethod
    def of(cls, out: Output, name: str) -> Self:
        if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name):
            raise UsageError(
                f"{name!r} cannot name a checkpoint. "
                "Use up to 64 letters, digits, dots and dashes, with a letter or digit first."
            )
        store = open_store(out.store.uri(f"{CHECKPOINTS}/{name}"))
        store.guard = out.store.guard
        return cls(store, name)

    @classmethod
    def at(cls, folder: str | Path) -> Self:
        store = open_store(folder)
        return cls(store, store.uri().rstrip("/").rpartition("/")[2])

    @property
    def exists(self) -> bool:
        return self.store.info(CONFIG_FILE) is not None

    def config(self) -> Config:
        if not self.exists:
            names = _names_in(open_store(self.store.uri().rstrip("/").rpartition("/")[0]))
            remedy = f"There is {some_of(names, 20)}." if names else "Make one with `wildworld train`."
            raise UsageError(
                f"there is no checkpoint {self.store.uri()}{did_you_mean(self.name, names)}. {remedy}"
            )
        document = Output(self.store).read_document(CONFIG_FILE)
        try:
            return Config.model_validate(_migrated(document or {}))
        except ValidationError as error:
            why = f": {invalid_keys(error)}" if document else ""
            raise StorageError(
                f"{self.store.uri(CONFIG_FILE)} is damaged{why}. Restore it from a copy."
            ) from error

    def write_config(self, config: Config) -> None:
        Output(self.store).write_document(CONFIG_FILE, config.model_dump(mode="json"))


def _names_in(folder: Store) -> list[str]:
    return [name for name in folder.names() if folder.info(f"{name}/{CONFIG_FILE}")]


def checkpoint_names(out: Output) -> list[str]:
    """The names of the checkpoints in `out`."""
    return _names_in(open_store(out.store.uri(CHECKPOINTS)))
