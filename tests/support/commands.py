"""Running the product from a test."""

import contextlib
import io
import json
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from wildworld_assets import open_dataset
from wildworld_assets.cli import main
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.engine.batch import Batch
from wildworld_assets.engine.dataset_stage import departed_sessions, retire_sessions
from wildworld_assets.engine.remembered import LastRun, record_last_run
from wildworld_assets.exports.indexes import existing_indexes
from wildworld_assets.pipeline import DATASET_STAGES, ROUTINE_STEPS, open_project, steps_for
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.tables.catalog import JUDGEMENTS, MEASUREMENTS
from wildworld_assets.versions.typed_keys import remove_typed_keys

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"
WILDWORLD = str(Path(sys.executable).parent / "wildworld")
PAPER = {"preset": "paper"}
KEEP_COPIES = {"filters": {"min_copy_seconds": None}}
"""For captures that show the same footage."""

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference material is not beside the checkout"
)


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def wildworld(*arguments):
    """The command, in this process, so that the slow imports are paid for once."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["wildworld", *map(str, arguments)]),
        mock.patch.dict(os.environ),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    return Finished(stopped.value.code or 0, stdout.getvalue(), stderr.getvalue())


def update(captures, out, thresholds=None, *, on_request=()):
    """The stages without Dagster's bookkeeping, which is most of a small run's time. Gives the outcomes."""
    project = open_project(captures, out, resolve_thresholds(thresholds), jobs=2)
    found = list_captures(project.captures)
    record_last_run(project.out, LastRun(project.captures.uri(), project.thresholds))
    steps = steps_for([*(step.name for step in ROUTINE_STEPS), *on_request])
    for _ in Batch(project, list(found), steps).run():
        pass
    retire_sessions(project, departed_sessions(project, found))
    remove_typed_keys(project.out)
    for stage in (*DATASET_STAGES, *existing_indexes(project)):
        stage.update(project)
    return project.command.results.outcomes


def table(out, name, session="*"):
    files = sorted((out / name).glob("*.parquet")) if session == "*" else [out / name / f"{session}.parquet"]
    return pl.concat(pl.read_parquet(file, glob=False) for file in files)


def document(out, key):
    return json.loads((out / key).read_text())


def splits(out):
    return dict(open_dataset(out).samples["session", "split"].rows())


def whole_samples(out):
    """Each sample as one window at its own rate and size, by its id."""
    dataset = open_dataset(out)
    return {
        name: dataset.filter(sample_id=name).windows(frames=frames, fps=None, size=None, split=split)[0]
        for name, frames, split in dataset.samples.sort("sample_id")["sample_id", "frames", "split"].rows()
    }


def write_times(out):
    """When each output was written, leaving out the product's own bookkeeping."""
    files = (path for path in out.rglob("*") if path.is_file() and ".wildworld" not in path.parts)
    return {str(path.relative_to(out)): path.stat().st_mtime_ns for path in files}


def assert_same_tables(out, reference):
    """Everything but `raw_streams`, which says where the captures are."""
    for declared in (*MEASUREMENTS[1:], *JUDGEMENTS):
        if (reference / declared.name).exists():
            assert_frame_equal(table(out, declared.name), table(reference, declared.name), check_exact=True)
    for key in ("statistics/statistics.json", "bench_manifest/manifest.json"):
        assert document(out, key) == document(reference, key)


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def run_commands_of(page, skip=()):
    """Each `wildworld` line of the page's shell blocks, in the current folder. Gives what each printed."""
    finished = []
    for line in "".join(code_blocks(page, "sh")).splitlines():
        command, _, target = line.partition(" > ")
        if (words := shlex.split(command, comments=True))[:1] == ["wildworld"] and words[1] not in skip:
            finished.append(wildworld(*words[1:]))
            assert finished[-1].status == 0, (line, finished[-1])
            if target:
                Path(target.strip()).write_text(finished[-1].stdout)
    return finished
