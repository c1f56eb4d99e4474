"""OUT/exclusions.yaml: sessions and ticks that a person has left out. In OUT, every run and worker sees it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wildworld_assets.errors import UsageError
from wildworld_assets.limits import read_setting_file
from wildworld_assets.storage import Store
from wildworld_assets.thresholds import parse_yaml
from wildworld_assets.wording import invalid_keys, sentence

EXCLUSIONS_KEY = "exclusions.yaml"

LAST_TICK = 2**62 - 1
_Tick = Annotated[int, Field(ge=0, lt=2**62)]


class Exclusion(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    session: str
    first_tick: _Tick = 0
    last_tick: _Tick = LAST_TICK
    note: Annotated[str, Field(min_length=1)]
    sample_id: str | None = Field(default=None, exclude_if=lambda sample_id: sample_id is None)

    @model_validator(mode="before")
    @classmethod
    def _by_sample(cls, given: Any) -> Any:
        """A sample's id may stand under any of three keys. It is told from a session's name later."""
        for key in ("sample_id", "sample"):
            if isinstance(given, dict) and key in given:
                return {name: value for name, value in given.items() if name != key} | {"session": given[key]}
        return given

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.last_tick < self.first_tick:
            raise ValueError("last_tick is before first_tick")
        return self


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["1"] = "1"
    exclude: list[Exclusion] = []


def _file_name(out: Store) -> str | None:
    """Whichever way it is spelt, and with the `.txt` that Notepad adds."""
    found = [name for name in out.names() if re.fullmatch(r"exclusions\.ya?ml(\.txt)?", name, re.IGNORECASE)]
    if len(found) > 1:
        raise UsageError(f"{out.uri()} has both {found[0]} and {found[1]}. Merge them into {EXCLUSIONS_KEY}.")
    if found:
        return found[0]
    for name in out.names():
        if re.fullmatch(r"excl?[ud][a-z]{0,9}\.[a-z]{3,4}", name, re.IGNORECASE):
            raise UsageError(
                f"{out.uri(name)} seems meant to leave things out, but only {EXCLUSIONS_KEY} is read. "
                "Give it that name, or move it."
            )
    return None


def read_exclusions(out: Store) -> list[Exclusion]:
    """As they were typed."""
    if (key := _file_name(out)) is None:
        return []
    source = out.uri(key)
    try:
        with out.open(key) as file:
            document = parse_yaml(read_setting_file(file, source), source) or {}
        if isinstance(document, list):
            document = {"exclude": document}
        return _File.model_validate({**document, "exclude": document.get("exclude") or []}).exclude
    except FileNotFoundError:
        return []
    except ValidationError as error:
        raise UsageError(f"{source}: {sentence(invalid_keys(error))}") from error
    except (AttributeError, TypeError) as error:
        raise UsageError(f"{source} must hold `exclude:` and a list of entries under it.") from error
