"""Whether a column of actions is axes, decided once for all the sessions that name it.

A session in which a stick is never tilted, or only fully, looks as if it held buttons.
"""

from collections import defaultdict
from contextlib import suppress

from wildworld_assets.engine.project import Project, Session, once_per_project
from wildworld_assets.errors import WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.base import source_of
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.logs.step_log import ACTION_SPACE_KEY, StepLog
from wildworld_assets.tables.curation import ENGINE_STATES

AXES_KEY = "sessions.axes"
"""In the fingerprint of `engine_states`."""
OWN_SPACE_KEY = "own_action_space"
"""In its metadata, where the session alone would have been read otherwise."""


def log_inputs(session: Session) -> dict[str, object]:
    """The session's own files and settings that its log is read from."""
    capture = session.capture
    return source_of(capture).log_inputs(capture, session.thresholds.released) | capture.kind.inputs


def _column(spec: SessionSpec) -> str | None:
    action = spec.step_fields.get("action")
    return digest([spec.game, action, spec.action_names]) if action else None


def _own_space(session: Session) -> ActionSpace | None:
    """From its table if that is up to date, and otherwise from its log."""
    receipt, inputs = session.receipt(ENGINE_STATES), log_inputs(session)
    if receipt and all(receipt.fingerprint.get(key) == digest(value) for key, value in inputs.items()):
        document = receipt.metadata.get(OWN_SPACE_KEY) or receipt.metadata.get(ACTION_SPACE_KEY)
        return ActionSpace.from_document(document) if document else None
    capture = session.capture
    with capture.kind.blamed(), source_of(capture).open_log(capture, session.thresholds.released) as log:
        return log.steps.actions.space if isinstance(log, StepLog) and log.steps.actions else None


def _shape_of_axes(sessions: list[Session]) -> tuple[int, ...] | None:
    for session in sessions:
        # A log that cannot be read fails when its own turn comes.
        with suppress(WildWorldError, FileNotFoundError):
            if (space := _own_space(session)) is None:
                continue
            if space.kind == "axes":
                return space.shape
            if space.kind == "name" or (space.kind == "id" and session.spec.action_names):
                return None
    return None


@once_per_project
def _axes_by_column(project: Project) -> dict[str | None, tuple[int, ...] | None]:
    sessions: dict[str, list[Session]] = defaultdict(list)
    for _, capture in sorted(list_captures(project.captures, allow_empty=True).items()):
        with suppress(WildWorldError, FileNotFoundError):
            session = project.session(capture)
            if not capture.is_waiting and (column := _column(session.spec)):
                sessions[column].append(session)
    return {column: _shape_of_axes(own) for column, own in sessions.items() if len(own) > 1}


def shape_of_axes(session: Session) -> tuple[int, ...] | None:
    """The shape in which this session's column of actions is axes in the dataset. None if it is not."""
    return _axes_by_column(session.project).get(column) if (column := _column(session.spec)) else None
