"""The sessions' checks: their specs, each session's result, and each check's headline over all sessions."""

from collections.abc import Collection, Iterator

import dagster as dg

from wildworld_assets.defs.instance import latest_materialization
from wildworld_assets.defs.internals import latest_evaluation, pointing_at, shown_verdicts
from wildworld_assets.pipeline import CHECK_STAGES
from wildworld_assets.wording import counted, some_of

USABLE_CHECK = dg.AssetCheckKey(dg.AssetKey("raw_streams"), "session_usable")
CHECK_KEYS = {
    check.name: dg.AssetCheckKey(dg.AssetKey(check.asset), check.name)
    for stage in CHECK_STAGES
    for check in stage.suite.checks
}
_WARNING_CHECKS = {check.name for stage in CHECK_STAGES if not stage.blocking for check in stage.suite.checks}
_NAMES_SHOWN = 10


def check_specs(partitions: dg.PartitionsDefinition) -> Iterator[dg.AssetCheckSpec]:
    """`session_usable` and the checks of every suite, with a result for each of these partitions."""
    description = "The session got through every stage. If not, the result says why and what to do."
    yield dg.AssetCheckSpec(
        USABLE_CHECK.name, asset=USABLE_CHECK.asset_key, description=description, partitions_def=partitions
    )
    for stage in CHECK_STAGES:
        for check in stage.suite.checks:
            yield dg.AssetCheckSpec(
                check.name,
                asset=check.asset,
                description=check.describe(),
                blocking=stage.blocking,
                partitions_def=partitions,
            )


def suites_of(check_names: Collection[str]) -> set[str]:
    """The names of the steps that judge these checks."""
    return {stage.name for stage in CHECK_STAGES for check in stage.suite.checks if check.name in check_names}


def evaluation(
    key: dg.AssetCheckKey,
    session: str | None,
    message: str,
    *,
    passed: bool,
    target: dg.EventLogRecord | None,
) -> dg.AssetCheckEvaluation:
    """A check's result for a session, or with None for all. It stands until a materialization follows `target`."""
    return dg.AssetCheckEvaluation(
        asset_key=key.asset_key,
        check_name=key.name,
        partition=session,
        passed=passed,
        severity=dg.AssetCheckSeverity.WARN if key.name in _WARNING_CHECKS else dg.AssetCheckSeverity.ERROR,
        target_materialization_data=pointing_at(target),
        # Not the description: the UI renders that as Markdown, and a message quotes users' file names.
        metadata={"message": dg.MetadataValue.text(message)},
    )


def report_headlines(instance: dg.DagsterInstance, sessions: Collection[str]) -> None:
    """Gives each check a result with no partition, which fails while any of these sessions fails it.

    The UI takes a check's headline from its latest result, whichever partition that was for.
    """
    for key in (USABLE_CHECK, *CHECK_KEYS.values()):
        verdicts = shown_verdicts(instance, key)
        judged = verdicts.keys() & sessions
        shown = latest_evaluation(instance, key)
        if not judged and shown is None:
            continue
        failed = sorted(name for name in judged if not verdicts[name])
        total = counted(len(judged), "session")
        if failed:
            first = _message_of(instance, key, failed[0])
            message = f"It fails for {len(failed):,} of {total}: {some_of(failed, _NAMES_SHOWN)}. {first}"
        else:
            message = f"It passes for {total}, and fails for none."
        target = latest_materialization(instance, key.asset_key.to_user_string())
        headline = evaluation(key, None, message, passed=not failed, target=target)
        if headline != shown:
            instance.report_runless_asset_event(headline)


def _message_of(instance: dg.DagsterInstance, key: dg.AssetCheckKey, session: str) -> str:
    result = latest_evaluation(instance, key, session)
    if result is None:
        return ""
    message = str(result.metadata["message"].value)
    return message if message.startswith(f"{session}: ") else f"{session}: {message}"
