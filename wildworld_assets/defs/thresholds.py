"""The thresholds and their sections as assets, which show what a change makes out of date."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.curation.splits import unmatched_settings
from wildworld_assets.defs.instance import latest_materialization, tag_of
from wildworld_assets.defs.internals import DATA_VERSION_TAG, version_tags
from wildworld_assets.defs.resources import Locations, ThresholdsConfig, plain_failures
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.dataset_stage import DatasetStage
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import read_last_run
from wildworld_assets.engine.stage import Step
from wildworld_assets.engine.watch import SensorState, Survey, Watch, request_backfill
from wildworld_assets.hashing import digest
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.wording import some_of

THRESHOLDS_KEY = dg.AssetKey("thresholds")
_MOST_NAMES = 100


@dataclass(frozen=True)
class Section:
    """A part of the thresholds. A stage names those that it reads in its `sections`."""

    name: str
    description: str
    include: dict[str, Any]
    """Its part of the thresholds, as `model_dump` takes it."""

    @property
    def asset(self) -> str:
        return f"thresholds_{self.name}"

    def values(self, thresholds: Thresholds) -> dict[str, Any]:
        return thresholds.model_dump(mode="json", include=self.include)

    def data_version(self, thresholds: Thresholds) -> str:
        return digest(self.values(thresholds))


SECTIONS = (
    Section("alignment", "How far apart a tick and its frame may be.", {"alignment": True, "preset": True}),
    Section("filters", "The limits of the rules that a sample must pass.", {"filters": True, "rules": True}),
    Section("checks", "The limits of the checks, whose warnings are in the report.", {"checks": True}),
    Section(
        "splits",
        "The part of `bench` that says which sessions are held out.",
        {"bench": {"test_share", "pinned_splits", "pinned_clips"}},
    ),
    Section("bench", "How the benchmark's clips are chosen.", {"bench": True}),
    Section("released", "How the released dataset is read.", {"released": True}),
    Section("clips", "The shape of exported clips.", {"clips": True}),
    Section("skeleton", "The part of `clips` that says which bones are drawn.", {"clips": {"skeleton"}}),
)
_SECTION_OF = {section.name: section for section in SECTIONS}
SECTION_SPECS = [
    dg.AssetSpec(
        s.asset, description=s.description, deps=[THRESHOLDS_KEY], group_name="settings", kinds={"yaml"}
    )
    for s in SECTIONS
]


def sections_read_by(stage: Step | DatasetStage) -> list[Section]:
    """The sections that are parents of the stage's assets."""
    return [_SECTION_OF[name] for name in stage.sections]


def _count_settings(values: dict[str, Any]) -> int:
    return sum(len(section) if isinstance(section, dict) else 1 for section in values.values())


def report_sections(instance: dg.DagsterInstance, project: Project) -> None:
    """Reports a materialization of each section whose values in force have changed."""
    # A queued run or an export's options may give the project other thresholds than those in force.
    last_run = read_last_run(project.out)
    in_force = last_run.thresholds if last_run else project.thresholds
    for section in SECTIONS:
        version = section.data_version(in_force)
        if tag_of(latest_materialization(instance, section.asset), DATA_VERSION_TAG) == version:
            continue
        values = section.values(in_force)
        metadata: dict[str, Any] = {
            "values": dg.MetadataValue.json(values),
            "dagster/row_count": _count_settings(values),
        }
        instance.report_runless_asset_event(
            dg.AssetMaterialization(section.asset, metadata=metadata, tags=version_tags(version))
        )


@dataclass(frozen=True)
class ThresholdsStatus:
    """What is out of date or waiting, by name. Dagster's own badge shows one partition at a time."""

    thresholds: Thresholds
    problem: str | None
    """What is wrong with the thresholds file."""
    survey: Survey
    warnings: Sequence[str]

    @property
    def waiting(self) -> list[str]:
        return [f"{name} for {missing}" for name, missing in self.survey.waiting_for.items()]

    @property
    def _stale(self) -> dict[str, Any]:
        sessions_by_work = defaultdict(list)
        plans = self.survey.plans | self.survey.plans_in_flight
        for name, plan in plans.items():
            for step, why in plan.work.items():
                for table in step.tables:
                    sessions_by_work[f"{table.name} ({why})"].append(name)
        unplanned = [name for name in self.survey.later if name not in plans]
        if unplanned:
            sessions_by_work["in a run, and not looked at yet"] = unplanned
        sessions = sorted({name for names in sessions_by_work.values() for name in names})
        assets = [f"{work}: {some_of(names, _MOST_NAMES)}." for work, names in sessions_by_work.items()]
        return {
            "sessions_out_of_date": self.survey.out_of_date,
            "stale_sessions": dg.MetadataValue.text(some_of(sessions, _MOST_NAMES) or "none"),
            "stale_assets": dg.MetadataValue.text(" ".join(assets[:_MOST_NAMES]) or "none"),
        }

    @property
    def metadata(self) -> dict[str, Any]:
        values = self.thresholds.model_dump(mode="json")
        return self._stale | {
            "waiting": dg.MetadataValue.text(some_of(self.waiting, _MOST_NAMES) or "none"),
            "warnings": dg.MetadataValue.text(" ".join(self.warnings[:_MOST_NAMES]) or "none"),
            "values": dg.MetadataValue.json(values),
            "dagster/row_count": _count_settings(values),
        }

    @property
    def checks(self) -> list[dict[str, Any]]:
        message = dg.MetadataValue.text(self.problem or "The values in force are valid.")
        results = [
            ("file_is_valid", self.problem is None, {"message": message}),
            ("sessions_up_to_date", self.survey.out_of_date == 0, self._stale),
        ]
        shared = {"asset_key": THRESHOLDS_KEY, "severity": dg.AssetCheckSeverity.WARN}
        return [
            shared | {"check_name": name, "passed": ok, "metadata": metadata}
            for name, ok, metadata in results
        ]

    def events(self) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
        """For the sensor, which reports without a run."""
        yield dg.AssetMaterialization(THRESHOLDS_KEY, metadata=self.metadata)
        yield from (dg.AssetCheckEvaluation(**check) for check in self.checks)


@dg.asset(
    key=THRESHOLDS_KEY,
    group_name="settings",
    kinds={"yaml"},
    check_specs=[
        dg.AssetCheckSpec(
            "file_is_valid",
            asset=THRESHOLDS_KEY,
            description="The thresholds file must be valid. Until it is, the last good values hold.",
        ),
        dg.AssetCheckSpec(
            "sessions_up_to_date",
            asset=THRESHOLDS_KEY,
            description="Every session must be up to date with the thresholds in force.",
        ),
    ],
)
def thresholds_status(
    context: dg.AssetExecutionContext, locations: Locations, command: dg.ResourceParam[Command]
) -> Iterator[Any]:
    """The thresholds in force, and the sessions that are out of date or waiting. The sensor keeps this current."""
    with plain_failures(command):
        thresholds, problem = locations.thresholds_in_force()
        project, _ = snapshot_of(locations.open(ThresholdsConfig(thresholds=thresholds.model_dump_json())))
        captures = list_captures(project.captures, allow_empty=True)
        state = SensorState()
        state.observe(captures, 0)
        watch = Watch(project=project, state=state, now_s=0, settle_s=0, backfill=True)
        survey = watch.survey(captures, in_flight=set(), budget_s=math.inf)
        report_sections(context.instance, project)
    status = ThresholdsStatus(thresholds, problem, survey, list(unmatched_settings(project, captures)))
    checks = [dg.AssetCheckResult(**check) for check in status.checks]
    yield dg.MaterializeResult(metadata=status.metadata, check_results=checks)


@dg.op
def ask_for_backfill(locations: Locations, command: dg.ResourceParam[Command]) -> None:
    with plain_failures(command):
        request_backfill(locations.open(ThresholdsConfig()))


@dg.job
def backfill_thresholds() -> None:
    """Has the sensor bring every session to the thresholds in force, when automatic backfills are off."""
    ask_for_backfill()
