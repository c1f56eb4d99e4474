"""What `run` prints at its end."""

from collections import Counter, defaultdict
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from wildworld_assets.bench.stages import MANIFEST
from wildworld_assets.cli.terminal import plain, stderr, stdout
from wildworld_assets.engine.project import Outcome
from wildworld_assets.llm import Usage
from wildworld_assets.output.folder import Output
from wildworld_assets.stats.stages import REPORT_KEY, STATISTICS
from wildworld_assets.wording import counted, duration, listed

_WARNINGS_SHOWN = 20


def print_problems(outcomes: dict[str, Outcome]) -> None:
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
    tokens = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    return f"{counted(usage.calls, 'call')}, {counted(usage.images, 'image')}, {tokens}"


def print_summary(out: Output, outcomes: dict[str, Outcome], usage: Usage) -> None:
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
