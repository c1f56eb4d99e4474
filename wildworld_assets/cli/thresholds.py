"""The captures and thresholds that a command is given or OUT remembers, and what differs from the last run."""

import os
from pathlib import Path
from typing import Any

from wildworld_assets.config.thresholds import Thresholds, differences, load_thresholds
from wildworld_assets.curation.filters import SUPERSEDED_RULE, added_rules
from wildworld_assets.curation.splits import Splits
from wildworld_assets.engine.command import Observer
from wildworld_assets.engine.output import Output, OutputSnapshot
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import LastRun, read_last_run, require_last_run
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.storage import open_store
from wildworld_assets.tables.curation import ALIGNED_SAMPLES
from wildworld_assets.wording import change_in_words, listed

_NO_CHANGES = Path(os.devnull)
_EARLIER_DEFAULTS = (
    "These thresholds have the paper's matcher and `on_defect: discard`, which shift some pictures and lose whole "
    "samples. `--thresholds defaults` replaces them, and `preset: paper` in a thresholds file says that they are meant."
)


def _last_run(out: str | Path) -> LastRun | None:
    try:
        return read_last_run(Output(open_store(out)))
    except StorageError as error:
        raise UsageError(str(error)) from error


def _is_word(file: Path | None, word: str) -> bool:
    return file == Path(word) and not Path(word).is_file()


def thresholds_file(given: Path | None) -> Path | None:
    """The file that `--thresholds` names. None if it is left out, or is `last`."""
    if _is_word(given, "defaults"):
        return _NO_CHANGES
    return None if _is_word(given, "last") else given


def given_captures(captures: str | Path | None, out: str | Path) -> str | Path:
    """`captures`, or with none those of `out`'s last run."""
    return require_last_run(Output(open_store(out))).captures if captures is None else captures


def given_thresholds(given: Path | None, out: str | Path) -> Thresholds:
    """A file's values over the defaults, or with none the last run's. Splits stay unless the file names them."""
    last_run = _last_run(out)
    remembered = last_run.thresholds if last_run else None
    if file := thresholds_file(given):
        return load_thresholds(file, splits_of=remembered)
    return remembered or load_thresholds()


def tell_changes(project: Project, observer: Observer) -> dict[str, Any]:
    """Tells `observer` how the thresholds differ from the last run's, and gives that as fields for `--json`.

    Call it before the run, while the last one's values are still stored.
    """
    last_run = _last_run(project.out.store.uri())
    before, now = last_run.thresholds if last_run else project.thresholds, project.thresholds
    changes, leaving = differences(before.model_dump(mode="json"), now.model_dump(mode="json")), []
    if changes:
        lines = [f"  {change_in_words(key, *values)}" for key, values in changes.items()]
        observer.note("\n".join(["Thresholds that differ from the last run's:", *lines]))
    if (
        now.preset == "default"
        and now.alignment.match_reward_ms is None
        and now.filters.on_defect == "discard"
    ):
        observer.note(_EARLIER_DEFAULTS)
    if SUPERSEDED_RULE in now.rules.keys() - {rule.name for rule in added_rules(now)}:
        observer.note(
            f"rules.{SUPERSEDED_RULE} has no effect. The rule `still` does its work: see filters.max_still_seconds."
        )
    if before.bench != now.bench:
        out = OutputSnapshot(project.out.store)
        old, new = Splits(out, before.bench), Splits(out, now.bench)
        sessions = sorted({*out.sessions(ALIGNED_SAMPLES), *out.failed_sessions()})
        leaving = [session for session in sessions if (old.of(session), new.of(session)) == ("test", "train")]
    if leaving:
        observer.warn(f"these sessions leave the test split, and will be trained on: {listed(leaving)}.")
    return {"changed_thresholds": changes, "left_test_split": leaving}
