"""Stopping before a mistake costs data: a wrong capture root, a typo in captures.json, or a misspelt name."""

import re
from collections.abc import Iterator
from dataclasses import replace

from wildworld_assets.engine.command import Command
from wildworld_assets.engine.fingerprints import changed_keys
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import plan_session, snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import read_last_run
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SHARED_FILE
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.shared_description import shared_description
from wildworld_assets.storage import LocalStore
from wildworld_assets.storage.local import scratch_folder, scratch_home
from wildworld_assets.tables.catalog import EXPORTS
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    ENGINE_STATES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    RAW_STREAMS,
)
from wildworld_assets.wording import counted, meant_by, some_of

_ACCEPTED_KEY = ".wildworld/description.json"
_OVERRIDE = "Nothing has been changed. If this is meant, give `wildworld run` --allow-removal once."


def _videos(out: Output) -> Iterator[tuple[str, str, int]]:
    """Each session that the dataset or an export holds, with the place and size of its RGB file."""
    held = {session for table in (ALIGNED_SAMPLES, *EXPORTS) for session in out.sessions(table)}
    for session in sorted(held.intersection(out.sessions(RAW_STREAMS))):
        rgb = out.read(RAW_STREAMS, session).filter(stream="rgb")
        yield session, rgb["uri"][0], rgb["bytes"][0]


def _check_root(project: Project, last_root: str) -> None:
    """Captures may move, and be renamed as they do, so each is looked for by its video's size."""
    captures = list_captures(project.captures, allow_empty=True).values()
    sizes = {
        file.size_bytes
        for capture in captures
        if not capture.is_waiting
        for file in (capture.listing | capture.folder_infos).values()
    }
    if lost := [session for session, _, size_bytes in _videos(project.out) if size_bytes not in sizes]:
        raise UsageError(
            f"{project.out.store.uri()} is the dataset of {last_root}, and {project.captures.uri()} lacks "
            f"{counted(len(lost), 'session')} of it: {some_of(lost, 5)}. Check CAPTURES and --out. {_OVERRIDE}"
        )


def _why_unusable(capture: Capture | None) -> str | None:
    if capture is None:
        return "its files no longer make a session."
    if capture.is_waiting:
        return f"it would wait for {capture.waiting_for}."
    try:
        for file in capture.spec.files.values():
            capture.listed_info(file)
    except CaptureError as error:
        return str(error)
    return None


def _why_trial_fails(project: Project, capture: Capture) -> str | None:
    """Reads its log and aligns it with the stored scan, in a scratch folder. No video is decoded."""
    read_log, scan, align = (
        project.graph.step_of[t.name] for t in (ENGINE_STATES, QR_TIMESTAMPS, ALIGNED_SAMPLES)
    )
    with scratch_folder(scratch_home()) as folder:
        scratch = Output(LocalStore(folder))
        for table in (RAW_STREAMS, QR_TIMESTAMPS, FRAME_LUMA):
            scratch.store.write(table.key(capture.name), project.out.store.read(table.key(capture.name)))
        session = replace(project, out=scratch, command=Command()).session(capture)
        scan_changes = changed_keys(
            session.required_receipt(QR_TIMESTAMPS).fingerprint, scan.fingerprint(session)
        )
        try:
            for step in (read_log, align) if set(scan_changes) <= {"spec.streams"} else (read_log,):
                assert isinstance(step, Stage)
                step.compute(session, Writes(session, {}))
        except CaptureError as error:
            return str(error)
    return None


def _losses(project: Project) -> Iterator[tuple[str, str]]:
    """Sessions whose video is still there, but which the description would lose, each with the cause."""
    captures, root = list_captures(project.captures, allow_empty=True), project.captures.uri().rstrip("/")
    usable = []
    for session, uri, _ in _videos(project.out):
        if (cause := _why_unusable(captures.get(session))) is None:
            usable.append(captures[session])
        elif (key := uri.removeprefix(f"{root}/")) != uri and (
            project.captures.info(key) or project.captures.files(key)
        ):
            yield session, cause
    # Only reading a log shows a wrong column or unit. The smallest session that is affected stands for all.
    planning, _ = snapshot_of(project)
    steps = project.graph.steps_for([ALIGNED_SAMPLES.name])
    for capture in sorted(usable, key=lambda capture: capture.size_bytes):
        plan = plan_session(planning.session(capture), steps)
        if plan.session.receipt(ALIGNED_SAMPLES) and any(key.startswith("spec.") for key in plan.changed):
            if cause := _why_trial_fails(project, capture):
                yield capture.name, cause
            return


def _check_description(project: Project) -> None:
    for session, cause in _losses(project):
        raise UsageError(
            f"{SHARED_FILE} has changed, and would take {session} and any like it out of the dataset: {cause} "
            f"{_OVERRIDE}"
        )


def _words_and_numbers(name: str) -> tuple[str, tuple[int, ...]]:
    return re.sub(r"[0-9]+", "#", name), tuple(int(digits) for digits in re.findall(r"[0-9]{1,18}", name))


def _check_pins(project: Project) -> None:
    """A pin may name a session that is yet to come. One that is a misspelling would let test footage be trained on."""
    pins = project.thresholds.bench.pinned_splits
    if not (unknown := pins.keys() - set(project.out.sessions(QR_TIMESTAMPS)) if pins else ()):
        return
    sessions = list_captures(project.captures, allow_empty=True).keys()
    by_numbers: dict[tuple[int, ...], dict[str, str]] = {}
    for session in sessions - pins.keys():
        words, numbers = _words_and_numbers(session)
        by_numbers.setdefault(numbers, {})[words] = session
    for name in sorted(set(unknown) - sessions):
        words, numbers = _words_and_numbers(name)
        alike = by_numbers.get(numbers, {})
        if meant := alike.get(meant_by(words, alike) or words):
            raise UsageError(
                f"bench.pinned_splits names {name}, which is not a session (did you mean {meant}?). "
                f"Correct it or, if {name} is yet to come, pin {meant} too."
            )


def refuse_losing_sessions(project: Project, *, remember: bool = True) -> None:
    """Raises UsageError. Call it before the run is recorded. With `remember`, a description is checked only once."""
    last_run = None if project.allows_removal else read_last_run(project.out)
    if last_run and last_run.captures != project.captures.uri():
        _check_root(project, last_run.captures)
    description = digest(shared_description(project.captures))
    accepted = (project.out.read_document(_ACCEPTED_KEY) or {}).get("description", digest({}))
    if description != accepted and last_run:
        _check_description(project)
    _check_pins(project)
    if description != accepted and remember:
        project.out.write_document(_ACCEPTED_KEY, {"description": description})
