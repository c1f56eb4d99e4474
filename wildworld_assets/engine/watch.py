"""What the sensor decides at a tick, from the captures, the receipts and a little state of its own."""

import time
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import Plan, plan_session
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import CaptureError, PluginError, StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.base import source_of
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.tables.curation import ALIGNED_SAMPLES
from wildworld_assets.wording import listed

_STATE_KEY = ".wildworld/sensor.json"
_BACKFILL_KEY = ".wildworld/backfill.json"
_FIRST_BACKOFF_S = 30
_LONGEST_BACKOFF_S = 3600

# Parsed once per version, since a bucket charges a request for each.
_SPECS: dict[str, tuple[str, SessionSpec]] = {}


class Attempts(BaseModel):
    """Launches of one piece of work that left it undone: a crash, a full disk, a model server's outage."""

    work: str = ""
    count: int = 0
    last_s: float = 0

    def is_due(self, work: str, now_s: float) -> bool:
        """Whether to launch `work` now: new work and a first retry at once, later retries ever less often."""
        if work != self.work or self.count < 2:
            return True
        backoff_s: float = min(_LONGEST_BACKOFF_S, _FIRST_BACKOFF_S * 2 ** min(self.count - 2, 16))
        return now_s - self.last_s >= backoff_s

    def record(self, work: str, now_s: float) -> None:
        """Counts a launch of `work`, which is a hash of what is to be done."""
        self.count = self.count + 1 if work == self.work else 1
        self.work, self.last_s = work, now_s


class Sighting(BaseModel):
    """What the sensor knows of one session's files. `signature` is a hash of their versions."""

    signature: str
    since_s: float
    """When its files were first seen as they are now."""
    was_current: bool = False
    """These files were once up to date, so any work now comes from a change of settings."""
    attempts: Attempts = Attempts()


class SensorState(BaseModel):
    """What the sensor keeps in OUT between ticks. Losing it costs only the settling time."""

    sessions: dict[str, Sighting] = {}
    dataset: Attempts = Attempts()
    plugin_assets: dict[str, Attempts] = {}
    quiet: str = ""
    """A hash of the world at the last tick that found nothing to do."""
    status: str = ""
    """A hash of the status last shown in the UI."""
    summary: str = ""
    """That status in words."""

    @classmethod
    def load(cls, out: Output) -> "SensorState":
        return cls.model_validate(out.read_document(_STATE_KEY) or {})

    def save(self, out: Output) -> None:
        out.write_document(_STATE_KEY, self.model_dump(), indent=False)

    def observe(self, captures: dict[str, Capture], now_s: float) -> None:
        """Notes each capture's files. The settling time starts again for any that have changed."""
        before, self.sessions = self.sessions, {}
        for name, capture in captures.items():
            files = capture.listing.items()
            signature = digest({ascii(file): [info.version, info.touched_ns] for file, info in files})
            is_same = name in before and before[name].signature == signature
            self.sessions[name] = before[name] if is_same else Sighting(signature=signature, since_s=now_s)


def request_backfill(project: Project) -> None:
    """Lets the sensor backfill to the thresholds now in force, though automatic backfills are off."""
    project.out.write_document(_BACKFILL_KEY, {"thresholds": digest(project.thresholds.model_dump())})


def backfill_was_requested(project: Project) -> bool:
    """Whether `request_backfill` has been called for the thresholds now in force."""
    return project.out.read_document(_BACKFILL_KEY) == {"thresholds": digest(project.thresholds.model_dump())}


@dataclass
class Survey:
    """Every session, in exactly one of these or up to date."""

    due: list[Plan] = field(default_factory=list)
    held_back: list[str] = field(default_factory=list)
    """Out of date, but backfills are off."""
    later: list[str] = field(default_factory=list)
    """Out of date, and in a run or backing off."""
    settling: list[str] = field(default_factory=list)
    """Changed too recently, or not reached within the tick's time."""
    waiting_for: dict[str, str] = field(default_factory=dict)
    """Without session.json, or a file that it names: what each lacks."""
    plans: dict[str, Plan] = field(default_factory=dict)
    plans_in_flight: dict[str, Plan] = field(default_factory=dict)
    """Only to say what is out of date: a run that is queued or going has the session."""
    is_whole: bool = True
    """Whether every session was reached within the tick's time."""

    @property
    def out_of_date(self) -> int:
        return len(self.due) + len(self.held_back) + len(self.later)


@dataclass(frozen=True, kw_only=True)
class Watch:
    """One tick. A capture must stay unchanged for `settle_s`. `backfill` lets a change of settings start runs."""

    project: Project
    state: SensorState
    now_s: float
    settle_s: float
    backfill: bool

    def survey(self, captures: dict[str, Capture], *, in_flight: Set[str], budget_s: float) -> Survey:
        """Sorts the sessions by what each needs. `in_flight` names those in a run, and planning stops at `budget_s`."""
        found, deadline = Survey(), time.monotonic() + budget_s
        in_runs = []
        for name, capture in captures.items():
            sighting = self.state.sessions[name]
            if capture.is_waiting:
                found.waiting_for[name] = capture.waiting_for
            elif name in in_flight:
                in_runs.append(name)
            elif self.now_s - sighting.since_s < self.settle_s or time.monotonic() > deadline:
                found.settling.append(name)
            else:
                missing = _missing_files(capture, sighting.signature)
                # One that is in the dataset and loses a file must run, to fail and leave it.
                if missing and not self.project.out.receipt(ALIGNED_SAMPLES, name):
                    found.waiting_for[name] = listed(missing)
                else:
                    found.plans[name] = plan_session(self.project.session(capture))
                    self._classify(found.plans[name], sighting, found)
        found.is_whole = time.monotonic() <= deadline
        for name in in_runs:
            if time.monotonic() <= deadline:
                # Its run may remove a table at any moment.
                with suppress(StorageError, FileNotFoundError):
                    found.plans_in_flight[name] = plan_session(self.project.session(captures[name]))
            if name not in found.plans_in_flight or found.plans_in_flight[name].work:
                found.later.append(name)
        return found

    def _classify(self, plan: Plan, sighting: Sighting, found: Survey) -> None:
        if not plan.work:
            sighting.was_current, sighting.attempts = True, Attempts()
        elif not self.backfill and _is_behind_only_on_settings(plan, was_current=sighting.was_current):
            found.held_back.append(plan.session.name)
        elif sighting.attempts.is_due(self._work(plan), self.now_s):
            found.due.append(plan)
        else:
            found.later.append(plan.session.name)

    def _work(self, plan: Plan) -> str:
        return digest([[step.name for step in plan.work], self.project.thresholds.model_dump()])

    def record_launch(self, plan: Plan) -> None:
        """Counts an attempt at the plan's work, so that work which keeps failing backs off."""
        self.state.sessions[plan.session.name].attempts.record(self._work(plan), self.now_s)


def _missing_files(capture: Capture, signature: str) -> list[str]:
    """A session.json that cannot be read counts as complete, so that a run reports what is wrong with it."""
    uri = capture.store.uri(capture.name)
    try:
        signature += source_of(capture).shared_version(capture)
        if _SPECS.get(uri, ("",))[0] != signature:
            _SPECS[uri] = (signature, capture.spec)
    except (CaptureError, StorageError, PluginError):
        return []
    except FileNotFoundError:
        return ["a file that has just gone"]
    capture.spec = _SPECS[uri][1]
    return sorted({file for file in capture.spec.files.values() if not capture.has(file)})


def _is_behind_only_on_settings(plan: Plan, *, was_current: bool) -> bool:
    receipts = (
        plan.session.receipt(table) for step in plan.session.project.graph.routine for table in step.tables
    )
    if not all(receipt and receipt.complete for receipt in receipts) or plan.changed & {
        "exclusions",
        "copies",
    }:
        return False
    # A session may have been made before the sensor first saw it.
    is_same_capture = not any(key.startswith(("spec.", "capture.")) for key in plan.changed)
    return was_current or (all(step.needs for step in plan.work) and is_same_capture)


def batches(plans: Sequence[Plan], *, most_sessions: int, most_bytes: float) -> Iterator[list[Plan]]:
    """Groups the plans into runs. Many small sessions share one; large ones get one each, to spread over workers."""
    batch: list[Plan] = []
    batch_bytes = 0
    for plan in plans:
        size_bytes = plan.session.capture.size_bytes
        if batch and (len(batch) == most_sessions or batch_bytes + size_bytes > most_bytes):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(plan)
        batch_bytes += size_bytes
    if batch:
        yield batch
