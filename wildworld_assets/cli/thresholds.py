"""The thresholds that a command is given, and how they differ from those of the last run."""

from pathlib import Path
from typing import Any

from wildworld_assets.engine.project import Observer, Project
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.output.folder import Output
from wildworld_assets.output.last_run import read_last_run, require_last_run
from wildworld_assets.output.snapshot import OutputSnapshot
from wildworld_assets.output.splits import Splits
from wildworld_assets.output.tables import ALIGNED_SAMPLES
from wildworld_assets.storage import open_store
from wildworld_assets.thresholds import Thresholds, differences, load_thresholds
from wildworld_assets.wording import change_in_words, listed


def means_the_last_run(file: Path | None) -> bool:
    return file == Path("last") and not Path("last").is_file()


def given_thresholds(file: Path | None, out: str | Path) -> Thresholds:
    return (
        require_last_run(Output(open_store(out))).thresholds
        if means_the_last_run(file)
        else load_thresholds(file)
    )


def tell_changes(project: Project, observer: Observer, *, are_defaults: bool) -> dict[str, Any]:
    """Before the run, while the last one's values are still stored."""
    try:
        last_run = read_last_run(project.out)
    except StorageError as error:
        raise UsageError(str(error)) from error
    before, now = last_run.thresholds if last_run else project.thresholds, project.thresholds
    changes, leaving = differences(before.model_dump(mode="json"), now.model_dump(mode="json")), []
    if changes:
        heading = (
            "With no --thresholds, these go back to their defaults. `--thresholds last` keeps a run's values:"
        )
        lines = [f"  {change_in_words(key, *values)}" for key, values in changes.items()]
        observer.note(
            "\n".join([heading if are_defaults else "Thresholds that differ from the last run's:", *lines])
        )
    if before.bench != now.bench:
        out = OutputSnapshot(project.out.store)
        old, new = Splits(out, before.bench), Splits(out, now.bench)
        sessions = sorted({*out.sessions(ALIGNED_SAMPLES), *out.failed_sessions()})
        leaving = [session for session in sessions if (old.of(session), new.of(session)) == ("test", "train")]
    if leaving:
        observer.warn(f"these sessions leave the test split, and will be trained on: {listed(leaving)}.")
    return {"changed_thresholds": changes, "left_test_split": leaving}
