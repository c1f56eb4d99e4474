"""A role's server and limits, from the `WILDWORLD_<ROLE>_*` variables."""

import os
from typing import Annotated, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource

from wildworld_assets.errors import UsageError
from wildworld_assets.wording import did_you_mean


def _server_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("must be an address such as http://localhost:8000/v1")
    if parts.username or parts.query:
        raise ValueError("must hold no password or query; a key has its own variable")
    return url.rstrip("/").removesuffix("/chat/completions")


def _header_value(key: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise ValueError("holds a character that no key has; copy it again")
    return key


class ModelSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    role: str
    """The one whose variables name the server."""
    model: str
    base_url: Annotated[str, AfterValidator(_server_address)] | None = None
    """With none, only the cache answers."""
    api_key: Annotated[str, AfterValidator(_header_value)] = Field(default="", repr=False)
    concurrency: int = Field(default=16, ge=1, le=512)
    requests_per_minute: float | None = Field(default=None, gt=0)
    timeout_s: float = Field(default=180, gt=0, le=86_400)
    attempts: int = Field(default=5, ge=1, le=100)
    backoff_s: float = Field(default=1, ge=0, le=60)
    max_tokens: int = Field(default=2048, ge=1)
    max_frames: int = Field(default=16, ge=1)
    max_characters: int = Field(default=24_000, ge=1000)

    def variable(self, name: str) -> str:
        return _variable(self.role, name)


def _variable(role: str, name: str) -> str:
    return f"WILDWORLD_{role}_{name.upper()}"


def _given(role: str) -> dict[str, str]:
    names = {_variable(role, name) for name in ModelSettings.model_fields if name != "role"}
    for variable in os.environ:
        if variable.startswith(_variable(role, "")) and variable not in names:
            hint = did_you_mean(variable, names)
            raise UsageError(f"{variable} is not a setting{hint}. Correct or unset it.")
    values = EnvSettingsSource(cast(type[BaseSettings], ModelSettings), env_prefix=_variable(role, ""))()
    return {name: value.strip() for name, value in values.items() if name != "role" and value.strip()}


def model_settings(role: str, *, fallback: str | None = None) -> ModelSettings | None:
    """None if the role has no server. One without an address takes what it lacks from `fallback`.

    A role with an address of its own takes nothing, so a key never reaches another server.
    """
    own = _given(role)
    inherits = fallback is not None and "base_url" not in own
    given = (_given(fallback) if fallback and inherits else {}) | own
    if not given.keys() & {"base_url", "model"}:
        return None
    named_by = role if own.keys() & {"base_url", "model", "api_key"} else fallback or role
    for name in ("base_url", "model"):
        if name not in given:
            raise UsageError(
                f"{_variable(named_by, name)} is not set. A model needs both an address and a name."
            )
    try:
        return ModelSettings.model_validate(given | {"role": named_by})
    except ValidationError as error:
        problem = error.errors()[0]
        rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        name = str(problem["loc"][0])
        # Neither the value nor the cause is shown: either may hold a key.
        raise UsageError(f"{_variable(role if name in own else str(fallback), name)} {rule}.") from None
