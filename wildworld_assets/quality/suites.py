"""The suites in expectations/, read without importing Great Expectations."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wildworld_assets.errors import UsageError
from wildworld_assets.limits import read_setting_file
from wildworld_assets.settings import settings
from wildworld_assets.shipped import EXPECTATIONS
from wildworld_assets.thresholds import CheckThresholds, Thresholds

Figures = dict[str, Any]
"""One session's row for a suite to judge. None where there is nothing to judge. Text is only for messages."""


def _setting(name: str) -> str:
    return f"`{'checks' if name in CheckThresholds.model_fields else 'filters'}.{name}`"


def _limit(arguments: dict[str, Any]) -> str:
    if arguments.get("min_value") == arguments.get("max_value", ""):
        return str(arguments["max_value"])
    bounds = (("min_value", "at least"), ("max_value", "at most"))
    return " and ".join(
        f"{words} {arguments[key]}" for key, words in bounds if arguments.get(key) is not None
    )


@dataclass(frozen=True)
class Check:
    """One expectation, which shows in Dagster as a check of `asset`."""

    name: str
    asset: str
    figure: str
    remedy: str
    type: str
    kwargs: dict[str, Any]
    unknown: str = "there is nothing to judge."
    detail: str = ""
    """Said after the figure, with others of the session's in braces."""
    description: str = ""
    """What must hold, with thresholds in braces."""

    def describe(self) -> str:
        """It names each threshold and quotes none, since it is shown long after they may have changed."""
        if self.description:
            text = re.sub(r"\{(\w+)[^{}]*\}", lambda field: _setting(field[1]), self.description)
        else:
            named = {
                k: _setting(v["$PARAMETER"]) if isinstance(v, dict) else v for k, v in self.kwargs.items()
            }
            text = (
                f"{self.figure[:1].upper()}{self.figure[1:]} must be {_limit(named) or 'as the suite says'}."
            )
        has_threshold = any(isinstance(value, dict) for value in self.kwargs.values())
        return f"{text} Each result gives the limit in force." if has_threshold else text

    def resolved(self, thresholds: Thresholds) -> dict[str, Any]:
        """The expectation's arguments, with each `$PARAMETER` taken from the thresholds."""
        limits = thresholds.checks.model_dump() | thresholds.filters.model_dump()
        try:
            return {k: limits[v["$PARAMETER"]] if isinstance(v, dict) else v for k, v in self.kwargs.items()}
        except KeyError as error:
            raise UsageError(f"the check {self.name} asks for the unknown threshold {error}.") from error

    def message(self, figures: Figures, thresholds: Thresholds, *, passed: bool) -> str:
        if (value := figures[self.kwargs["column"]]) is None:
            return f"{self.name}: {self.unknown}"
        limit = _limit(self.resolved(thresholds))
        message = f"{self.name}: {self.figure} is {value:.6g}" + (
            f", and should be {limit}." if limit else "."
        )
        if self.detail:
            message += " " + self.detail.format_map(figures)
        remedy = re.sub(r"\{(\w+)\}", lambda name: str(figures.get(name[1], name[0])), self.remedy)
        return message if passed else f"{message} {remedy}".strip()


def load_suite(name: str) -> tuple[Check, ...]:
    """From the folder in WILDWORLD_EXPECTATIONS if it has this suite, else the shipped one."""
    path = Path(settings().expectations or EXPECTATIONS) / f"{name}.json"
    if not path.parent.is_dir():
        raise UsageError(f"WILDWORLD_EXPECTATIONS is {path.parent}, which is not a folder.")
    path = path if path.exists() else EXPECTATIONS / path.name
    try:
        with path.open("rb") as file:
            return tuple(map(_check, json.loads(read_setting_file(file, str(path)))["expectations"]))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a suite like the shipped one ({error!r}).") from error


def _check(expectation: dict[str, Any]) -> Check:
    meta, kwargs = expectation["meta"], expectation["kwargs"]
    figure = meta.get("figure", kwargs["column"])
    return Check(
        meta["check"],
        meta["asset"],
        figure,
        meta.get("remedy", ""),
        expectation["type"],
        kwargs,
        **{key: meta[key] for key in ("unknown", "detail", "description") if key in meta},
    )
