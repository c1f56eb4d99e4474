"""Bringing a batch of sessions up to date. One session's failure stops no other."""

import heapq
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.fingerprints import changed_keys
from wildworld_assets.engine.planning import (
    failure_fingerprint,
    still_stands,
    stored_warnings,
    unapplied_rules,
    waiting_outcome,
)
from wildworld_assets.engine.project import Project, Session, StoppedError
from wildworld_assets.engine.receipts import Failure
from wildworld_assets.engine.stage import CheckStage, Metrics, Stage, Step, Writes
from wildworld_assets.errors import (
    CaptureError,
    MissingFileError,
    PluginError,
    StorageError,
    UsageError,
    WildWorldError,
)
from wildworld_assets.sources.finding import capture_at

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far one session of the batch has got."""

    session: Session
    outcome: Outcome = field(default_factory=Outcome)
    current: list[tuple[Step, bool]] = field(default_factory=list)
    """Steps found or made up to date since the last report, and whether each was computed."""
    old_verdicts: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_going(self) -> bool:
        return self.outcome.status == "ok"

    def fail(self, message: str) -> None:
        self.outcome.status, self.outcome.error = "failed", message
        self.session.has_failed = True

    @property
    def size_bytes(self) -> int:
        return self.session.capture.size_bytes


class Batch:
    def __init__(self, project: Project, names: Sequence[str], steps: Sequence[Step]) -> None:
        self._project, self._steps = project, steps
        self.sessions = [Progress(project.session(capture_at(project.captures, name))) for name in names]

    def run(self) -> Iterator[Progress]:
        """Yields a session, on the caller's thread, each time it has new steps in `current`."""
        for progress in self.sessions:
            self._admit(progress)
        for progress in self._phases():
            yield progress
            progress.current = []
        for progress in self.sessions:
            self._finish(progress)

    def _phases(self) -> Iterator[Progress]:
        """Each session runs on by itself up to the next step that needs the whole batch."""
        stages: list[Stage] = []
        for step in self._steps:
            if isinstance(step, Stage) and step.reads_other_sessions:
                yield from self._compute(stages)
                self._project.memo.clear()
                stages = [step]
            elif isinstance(step, Stage):
                stages.append(step)
            elif isinstance(step, CheckStage):
                yield from self._compute(stages)
                yield from self._check(step)
                stages = []
        yield from self._compute(stages)

    def _going(self) -> list[Progress]:
        return [progress for progress in self.sessions if progress.is_going]

    def _admit(self, progress: Progress) -> None:
        session = progress.session
        if session.capture.is_waiting:
            progress.outcome = waiting_outcome(session)
            return
        if failure := self._project.out.failure(session.name):
            if still_stands(failure, session):
                progress.fail(failure.message)
            else:
                # Before any table is written, or a kill could leave the session both failed and in the dataset.
                self._project.out.clear_failure(session.name)

    def _finish(self, progress: Progress) -> None:
        if progress.is_going:
            progress.outcome.warnings = stored_warnings(progress.session, self._steps)
            progress.outcome.rules_not_applied = unapplied_rules(progress.session)
        self._project.command.session_done(progress.session.name, progress.outcome)

    @contextmanager
    def _attempt(self, progress: Progress, step: Step) -> Iterator[None]:
        try:
            yield
        except (UsageError, StoppedError):
            raise
        except (StorageError, PluginError) as error:
            progress.fail(str(error))
        except WildWorldError as error:
            self._fail(progress, step, str(error), error)
        except FileNotFoundError as error:
            progress.fail(f"{error.filename or error} vanished during the run. Run again.")
        except Exception as error:
            logger.exception("%s of %s", step.name, progress.session.name)
            self._fail(progress, step, f"{step.name} met an unexpected {error!r}. Please report it.", error)

    def _fail(self, progress: Progress, step: Step, message: str, error: Exception) -> None:
        """Takes the session out of the dataset. A fault of storage does not: it says nothing of the session."""
        session, out = progress.session, self._project.out
        progress.fail(message)
        if not step.vital:
            return
        # If the store is what failed, the next run finds the session out of date anyway.
        with suppress(StorageError, FileNotFoundError):
            out.retire(
                session.name,
                keep_exports=isinstance(error, MissingFileError) or _is_a_settings_fault(session, step),
            )
            fingerprint = failure_fingerprint(session, step) if isinstance(error, CaptureError) else None
            out.record_failure(session.name, Failure(step.name, fingerprint, message))

    def _in_parallel(self, work: Callable[[Progress], None]) -> Iterator[Progress]:
        """Largest capture first."""
        going = sorted(self._going(), key=lambda progress: -progress.size_bytes)
        jobs = self._project.jobs
        for progress, threads in zip(going, share_cores([p.size_bytes for p in going], jobs), strict=True):
            progress.session.threads = threads
        with ThreadPoolExecutor(jobs) as pool:
            futures = {pool.submit(work, progress): progress for progress in going}
            try:
                for future in as_completed(futures):
                    future.result()
                    yield futures[future]
            except BaseException:
                self._project.stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def _compute(self, stages: Sequence[Stage]) -> Iterator[Progress]:
        def work(progress: Progress) -> None:
            # Stages that read only the capture need not wait for each other.
            for _, group in groupby(stages, key=lambda stage: stage if stage.needs else stage.after):
                self._update_together(progress, list(group))
            progress.session.release_memory()
            self._project.observer.session_measured(progress.session.name)

        return self._in_parallel(work) if stages else iter(())

    def _update_together(self, progress: Progress, stages: list[Stage]) -> None:
        session = progress.session
        with ThreadPoolExecutor(len(stages)) as pool:
            # Parsing holds the GIL, so each log is parsed beside a video decode.
            side_by_side = progress.is_going and len(stages) > 1 and self._project.jobs > 1
            started = {stage: pool.submit(_update, session, stage) for stage in stages if side_by_side}
            for stage in stages:
                if progress.is_going:
                    session.check_not_stopped()
                    with self._attempt(progress, stage):
                        computed = started[stage].result() if started else _update(session, stage)
                        progress.current.append((stage, computed))
                        progress.outcome.computed += [table.name for table in stage.tables if computed]

    def _check(self, stage: CheckStage) -> Iterator[Progress]:
        metrics: dict[str, Metrics] = {}
        for progress in self._going():
            session = progress.session
            with self._attempt(progress, stage):
                if stage.why_stale(session, stage.fingerprint(session)):
                    metrics[session.name] = stage.measure(session)
        verdicts = stage.suite.validate(metrics, self._project.thresholds)
        for progress in self._going():
            with self._attempt(progress, stage):
                _record_verdicts(progress, stage, verdicts.get(progress.session.name))
            yield progress


def _is_a_settings_fault(session: Session, step: Step) -> bool:
    """Whether the step has the files and the code that it last succeeded with, so that a setting must be at fault."""
    try:
        now = step.own_fingerprint(session)
    except CaptureError:
        return True
    made = session.receipt(step.tables[0])
    changed = now.keys() & changed_keys(made.fingerprint, now) if made else set()
    return all(key.startswith(("spec.", "thresholds.", "exclusions", "copies")) for key in changed)


def _record_verdicts(progress: Progress, stage: CheckStage, verdicts: list[dict[str, Any]] | None) -> None:
    session, table = progress.session, stage.tables[0]
    if verdicts is not None:
        if before := session.receipt(table):
            progress.old_verdicts += before.metadata["verdicts"]
        broken = [verdict["message"] for verdict in verdicts if not verdict["passed"]]
        write = Writes(session, stage.fingerprint(session))
        write.table(table, table.from_rows(verdicts), {"verdicts": verdicts}, broken)
    progress.current.append((stage, verdicts is not None))
    if stage.blocking and (broken := session.required_receipt(table).warnings):
        raise CaptureError(f"a blocking check failed. {' '.join(broken)}")


def _update(session: Session, stage: Stage) -> bool:
    """Whether it had to be computed."""
    fingerprint = stage.fingerprint(session)
    if stage.why_stale(session, fingerprint) is None:
        return False
    stage.compute(session, Writes(session, fingerprint))
    return True


# A decoder with frame threads takes about this much more CPU time than one without.
_FRAME_THREADS_COST = 0.05


def share_cores(sizes_bytes: Sequence[int], cores: int) -> list[int]:
    """Decoding threads for each session, in the order in which they start, `cores` at a time.

    One each costs least, but may leave cores idle at the end. Then the last two rounds get more: a session
    with one thread falls behind beside those with several, and needs that long to finish.
    """
    if _idle_bytes(sizes_bytes, cores) <= _FRAME_THREADS_COST * sum(sizes_bytes[-2 * cores :]):
        return [1] * len(sizes_bytes)
    threads, bytes_left = [], sum(sizes_bytes)
    for size_bytes in sizes_bytes:
        share = cores * size_bytes / bytes_left
        is_near_the_end = bytes_left <= 2 * cores * size_bytes
        threads.append(min(cores, max(2, math.ceil(share - 0.1))) if is_near_the_end else 1)
        bytes_left -= size_bytes
    return threads


def _idle_bytes(sizes_bytes: Sequence[int], cores: int) -> int:
    """What the cores could decode while they wait for the last session, if each session has one core."""
    loads = [0] * cores
    for size_bytes in sizes_bytes:
        heapq.heapreplace(loads, loads[0] + size_bytes)
    return cores * max(loads) - sum(loads)
