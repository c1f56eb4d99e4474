"""What `wildworld run` prints at its end, and what `--dry-run` prints in its place."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from wildworld_assets.captions.cost import Estimate, MadeUp, estimate_cost, sharing_replies
from wildworld_assets.cli.terminal import plain, stderr, stdout
from wildworld_assets.curation.splits import unmatched_settings
from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.dataset_stage import departed_sessions
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import Plan, plan_sessions, snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.llm import Usage
from wildworld_assets.pipeline import DATASET_STAGES
from wildworld_assets.report.stages import REPORT_KEY, STATISTICS
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.wildbench.manifest import MANIFEST
from wildworld_assets.wording import counted, duration, listed, some_of

_WARNINGS_SHOWN = 20
_NAMES_SHOWN = 5


def exit_status(outcomes: dict[str, Outcome]) -> int:
    """1 if any session failed."""
    return int(any(outcome.status == "failed" for outcome in outcomes.values()))


def print_problems(outcomes: dict[str, Outcome]) -> None:
    """Prints the sessions' warnings, each once, and their failures to standard error."""
    sessions_by_warning = defaultdict(list)
    for name, outcome in outcomes.items():
        for warning in outcome.warnings:
            sessions_by_warning[warning].append(name)
    warnings = [
        f"{names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''}: {warning}"
        for warning, names in sessions_by_warning.items()
    ]
    if len(warnings) > _WARNINGS_SHOWN:
        warnings[_WARNINGS_SHOWN:] = [f"and {len(warnings) - _WARNINGS_SHOWN:,} more, which --json lists."]
    for warning in warnings:
        stderr.print(Text.assemble(("warning: ", "yellow"), plain(warning)), soft_wrap=True)
    for name, outcome in outcomes.items():
        if outcome.error:
            stderr.print(
                Text.assemble(("failed: ", "bold red"), plain(f"{name}: {outcome.error}")), soft_wrap=True
            )


def _funnel(statistics: dict[str, Any]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("frames", "hours", "time", "share"):
        table.add_column(heading, justify="right")

    def add(label: str, frames: int, hours: float, style: str = "") -> None:
        share = frames / (statistics["recorded_frames"] or 1)
        table.add_row(
            label, f"{frames:,}", f"{hours:,.3f}", duration(hours * 3600), f"{share:.1%}", style=style
        )

    add("recorded", statistics["recorded_frames"], statistics["recorded_hours"], "bold")
    for loss in statistics["loss"]:
        if loss["frames"]:
            add(f"  lost: {loss['reason']}", loss["frames"], loss["hours"])
    add("kept", statistics["kept_frames"], statistics["kept_hours"], "bold green")
    return table


def _benchmark_line(manifest: dict[str, Any]) -> str:
    halves = [
        f"{n['clips']} of {n['wanted']} {half.replace('_', '-')}" for half, n in manifest["halves"].items()
    ]
    line = f"{' and '.join(halves)} clips, from {counted(len(manifest['test_sessions']), 'held-out session')}"
    pins = manifest["unavailable_pins"]
    return f"{line}; pinned but not available: {', '.join(pins)}" if pins else line


def usage_line(usage: Usage) -> str:
    """Calls, images and tokens in words."""
    tokens = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    return f"{counted(usage.calls, 'call')}, {counted(usage.images, 'image')}, {tokens}"


def print_summary(out: Output, outcomes: dict[str, Outcome], usage: Usage) -> None:
    """Prints what a run did, and the frames that each stage lost."""
    statuses = Counter(outcome.status for outcome in outcomes.values())
    updated = sum(bool(outcome.computed) and outcome.status == "ok" for outcome in outcomes.values())
    sessions = f"{statuses['ok']:,} ok ({updated:,} updated), {statuses['failed']:,} failed"
    lines = {"Sessions": sessions + (f", {statuses['waiting']:,} waiting" if statuses["waiting"] else "")}
    statistics, manifest = out.read_document(STATISTICS.key), out.read_document(MANIFEST.key)
    if statistics and manifest:
        stdout.print(_funnel(statistics))
        lines["Samples"] = f"{statistics['kept_samples']:,} kept of {statistics['samples']:,}"
        lines["Benchmark"] = _benchmark_line(manifest)
        lines["Report"] = out.store.uri(REPORT_KEY)
    if unapplied := Counter(rule for outcome in outcomes.values() for rule in outcome.rules_not_applied):
        rules = [f"{rule} in {counted(count, 'session')}" for rule, count in unapplied.items()]
        lines["Rules"] = f"not applied, with nothing to judge: {listed(rules)}"
    if usage.calls:
        lines["Models"] = usage_line(usage)
    for label, line in lines.items():
        stdout.print(Text.assemble((f" {label:<10}", "bold"), plain(line)), soft_wrap=True)


def _estimates(group: list[Plan]) -> dict[str, Estimate]:
    estimates = {}
    made_up: MadeUp = {}
    for plan in group:
        # The run will fail such a session before it reaches a model.
        with suppress(CaptureError, StorageError):
            estimates[plan.session.name] = estimate_cost(plan, made_up)
    return estimates


def _model_cost(project: Project, plans: dict[str, Plan]) -> dict[str, Any] | None:
    if not (project.model_roles.segments or project.model_roles.samples):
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
    """What a run would compute, retire and spend, as the document of `--dry-run --json`."""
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
        "warnings": list(unmatched_settings(project, captures)),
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
    """Prints the result of `dry_run`, with sessions that have the same work together."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, session in report["sessions"].items():
        work = tuple(f"  {asset}: {why}" for asset, why in session["would_compute"].items())
        if session["status"] == "ok":
            idle = "up to date"
        elif session["status"] == "waiting":
            idle = " ".join(session["warnings"])
        else:
            idle = f"failed, with the same input as now: {session['error']}"
        alike[work or (f"  {idle}",)].append(name)
    lines = [line for work, names in alike.items() for line in (f"{_some(names)}:", *work)]
    if report["would_retire"]:
        lines += [f"{_some(report['would_retire'])}:", "  would be retired: the capture has gone"]
    whole = [f"  {asset}: {why}" for asset, why in report["would_compute"].items()]
    lines += [f"warning: {warning}" for warning in report["warnings"]]
    lines += ["Over all sessions:", *(whole or ["  up to date"])]
    lines += _cost_lines(report["model_cost"]) if report["model_cost"] else []
    stdout.print(plain("\n".join(lines)), soft_wrap=True)
