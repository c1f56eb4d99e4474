"""Judging many sessions in one validation: its cost hardly depends on the number of rows."""

import importlib
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from wildworld_assets.errors import UsageError
from wildworld_assets.quality.suites import Check, Figures
from wildworld_assets.thresholds import Thresholds

# Great Expectations keeps its context in a global.
_LOCK = threading.Lock()


@cache
def _batch_definition() -> Any:
    """The import takes seconds, so it waits until there is something to validate."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(project_config=config, mode="ephemeral")
    asset = context.data_sources.add_pandas("sessions").add_dataframe_asset("figures")
    return asset.add_batch_definition_whole_dataframe("batch")


@cache
def warm_up() -> None:
    """Start the import now, so that it shares the cores with decoding and leaves none idle later."""
    # PyArrow imports pandas on first use, and two threads importing one package can see it half made.
    importlib.import_module("pandas")

    def load() -> None:
        with _LOCK:
            _batch_definition()

    threading.Thread(target=load, name="great-expectations").start()


def _failing_rows(
    checks: Sequence[Check], rows: list[Figures], thresholds: Thresholds
) -> dict[str, set[int]]:
    definition = _batch_definition()
    import great_expectations as gx
    import pandas as pd
    from great_expectations.exceptions.exceptions import GreatExpectationsError

    try:
        expectations = [
            getattr(gx.expectations, check.type.title().replace("_", ""))(
                **check.resolved(thresholds), meta={"check": check.name}
            )
            for check in checks
        ]
    except (GreatExpectationsError, AttributeError, ValueError) as error:
        raise UsageError(f"Great Expectations refuses a suite: {error}") from error
    rows = [{name: value for name, value in row.items() if not isinstance(value, str)} for row in rows]
    batch = definition.get_batch({"dataframe": pd.DataFrame(rows, dtype=float)})
    validation = batch.validate(gx.ExpectationSuite("sessions", expectations), result_format="COMPLETE")
    failing = {}
    for result in validation.results:
        name = result.expectation_config.meta["check"]
        if "unexpected_index_list" not in result.result:
            raise UsageError(
                f"the check {name} must judge each value of one of the columns {', '.join(rows[0])}."
            )
        failing[name] = set(result.result["unexpected_index_list"])
    return failing


def validate(
    checks: Sequence[Check], figures: dict[str, Figures], thresholds: Thresholds
) -> dict[str, list[dict[str, Any]]]:
    """For each session, a `check`, `passed` and `message` per check."""
    with _LOCK:
        failing = _failing_rows(checks, list(figures.values()), thresholds) if checks and figures else {}

    def verdict(check: Check, row: int, values: Figures) -> dict[str, Any]:
        passed = row not in failing[check.name]
        message = check.message(values, thresholds, passed=passed)
        return {"check": check.name, "passed": passed, "message": message}

    return {
        session: [verdict(check, row, values) for check in checks]
        for row, (session, values) in enumerate(figures.items())
    }
