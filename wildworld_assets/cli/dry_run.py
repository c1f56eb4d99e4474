"""`wildworld run --dry-run`: what would run, why, and what it would ask of the model servers."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from wildworld_assets.captions.cost import Estimate, MadeUp, estimate_cost, sharing_replies
from wildworld_assets.capture.root import list_captures
from wildworld_assets.cli.summary import usage_line
from wildworld_assets.cli.terminal import plain, stdout
from wildworld_assets.engine.dataset import departed_sessions
from wildworld_assets.engine.planning import Plan, plan_sessions, snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.graph import DATASET_STAGES
from wildworld_assets.llm import Usage
from wildworld_assets.review.idle_settings import idle_settings
from wildworld_assets.wording import counted, some_of

_NAMES_SHOWN = 5


def _estimates(group: list[Plan]) -> dict[str, Estimate]:
    estimates = {}
    made_up: MadeUp = {}
    for plan in group:
        # The run will fail such a session before it reaches a model.
        with suppress(CaptureError, StorageError):
            estimates[plan.session.name] = estimate_cost(plan, made_up)
    return estimates


def _model_cost(project: Project, plans: dict[str, Plan]) -> dict[str, Any] | None:
    if not (project.recipes.segments or project.recipes.samples):
        return None
    with ThreadPoolExecutor(project.jobs) as pool:
        groups = pool.map(_estimates, sharing_replies(plans.values()))
        estimates = {name: estimate for group in groups for name, estimate in group.items()}
    by_asset: dict[str, Usage] = defaultdict(Usage)
    for estimate in estimates.values():
        for asset, usage in estimate.by_asset.items():
            by_asset[asset] += usage
    return asdict(sum(by_asset.values(), Usage())) | {
        "assets": {asset: asdict(usage) for asset, usage in by_asset.items()},
        "from_log_alone": [name for name, estimate in estimates.items() if estimate.from_log],
    }


def dry_run(project: Project) -> dict[str, Any]:
    captures = list_captures(project.captures)
    project, _ = snapshot_of(project)
    plans = plan_sessions(project, captures)
    departed = departed_sessions(project, captures)
    may_change = departed or any(plan.work for plan in plans.values())
    reasons = {
        stage.name: stage.why_stale(project) or (may_change and "if a session's result changes")
        for stage in DATASET_STAGES
    }
    return {
        "sessions": {
            name: plan.outcome.as_json()
            | {"would_compute": {table.name: why for step, why in plan.work.items() for table in step.tables}}
            for name, plan in plans.items()
        },
        "warnings": list(idle_settings(project, captures)),
        "would_retire": departed,
        "would_compute": {name: why for name, why in reasons.items() if why},
        "model_cost": _model_cost(project, plans),
    }


def _some(names: list[str]) -> str:
    return f"{counted(len(names), 'session')} ({some_of(names, _NAMES_SHOWN)})"


def _cost_lines(cost: dict[str, Any]) -> list[str]:
    needed = [f"  {asset}: {usage_line(Usage(**usage))}" for asset, usage in cost["assets"].items()]
    lines = ["Still needed from the models (tokens are estimates):", *(needed or ["  nothing"])]
    if names := cost["from_log_alone"]:
        lines.append(
            f"  Not scanned yet, so counted as if every tick were kept: {_some(names)}. "
            "A run with --max-calls 0 scans them and spends nothing."
        )
    return lines


def print_dry_run(report: dict[str, Any]) -> None:
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, session in report["sessions"].items():
        work = tuple(f"  {asset}: {why}" for asset, why in session["would_compute"].items())
        idle = {"ok": "up to date", "waiting": " ".join(session["warnings"])}.get(session["status"])
        alike[work or (f"  {idle or 'failed, with the same input as now: ' + session['error']}",)].append(
            name
        )
    lines = [line for work, names in alike.items() for line in (f"{_some(names)}:", *work)]
    if report["would_retire"]:
        lines += [f"{_some(report['would_retire'])}:", "  would be retired: the capture has gone"]
    whole = [f"  {asset}: {why}" for asset, why in report["would_compute"].items()]
    lines += [f"warning: {warning}" for warning in report["warnings"]]
    lines += ["Over all sessions:", *(whole or ["  up to date"])]
    lines += _cost_lines(report["model_cost"]) if report["model_cost"] else []
    stdout.print(plain("\n".join(lines)), soft_wrap=True)
