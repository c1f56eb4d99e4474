"""The WILDWORLD_* variables, but for plug-ins and model servers, and the default files that we ship."""

from pathlib import Path

from pydantic import NonNegativeInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wildworld_assets.errors import UsageError

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
EXPECTATIONS = _ROOT / "expectations"
DEFAULT_THRESHOLDS = EXPECTATIONS / "thresholds.yaml"
INSTANCE_SETTINGS = _ROOT / "dagster.yaml"
WORKSPACE = _ROOT / "workspace.yaml"


class Environment(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="WILDWORLD_", env_ignore_empty=True, str_strip_whitespace=True
    )

    captures: str = "captures"
    out: str = "out"
    thresholds: str = ""
    expectations: str = ""
    prompts: str = ""
    font: str = ""
    image_model: str = "facebook/dinov2-small"
    search_model: str = ""
    instance_role: bool = False
    backfill: bool = True
    jobs: NonNegativeInt = 0
    poll_s: NonNegativeInt = 15
    settle_s: NonNegativeInt = 10
    run_mb: NonNegativeInt = 2000
    lease_s: NonNegativeInt = 300


def settings() -> Environment:
    """The WILDWORLD_* variables as they are now. Raises UsageError for one that is malformed."""
    try:
        return Environment()
    except ValidationError as error:
        problem = error.errors()[0]
        rule = "on or off" if problem["type"] == "bool_parsing" else "a whole number"
        raise UsageError(
            f"WILDWORLD_{str(problem['loc'][0]).upper()} is {problem['input']!r}, but must be {rule}."
        ) from error
