"""What every export command does before and after it writes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import typer

from wildworld_assets.cli.progress import ProgressBars
from wildworld_assets.cli.summary import print_problems, usage_line
from wildworld_assets.cli.terminal import plain, print_json, stdout
from wildworld_assets.dataset.loader import Dataset, dataset_of
from wildworld_assets.dataset.versions import FrozenOutput
from wildworld_assets.dataset.windows import Windows
from wildworld_assets.defs.runner import run_export, run_update, turn_on
from wildworld_assets.engine.project import Outcome, Project, reopen_project
from wildworld_assets.engine.stage import Stage
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.indexes import INDEX_OF
from wildworld_assets.exports.of_versions import export_version, frozen_project
from wildworld_assets.exports.stages import EXPORT_CLIPS
from wildworld_assets.llm import Clients
from wildworld_assets.llm.prompt import Recipes
from wildworld_assets.thresholds import resolve_thresholds
from wildworld_assets.wording import counted


@dataclass
class Export:
    project: Project
    where: str | None
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def dataset(self) -> Dataset:
        return dataset_of(self.project.out, self.project.captures, self.project.thresholds)

    def _nothing_chosen(self, among: str) -> UsageError:
        return UsageError(f"none of the {among} meets --where {self.where!r}. Nothing was exported.")

    def samples(self) -> Dataset:
        dataset = self.dataset
        if self.where is not None and not len(chosen := dataset.where(self.where)):
            raise self._nothing_chosen(counted(len(dataset), "kept sample"))
        return dataset if self.where is None else chosen

    def clips(self) -> Windows:
        shape = self.project.thresholds.clips
        windows = self.dataset.windows(
            **shape.model_dump(include={"frames", "fps", "stride"}),
            size=(shape.height, shape.width),
            split="train",
            depth=False,
            threads=self.project.jobs,
        )
        if self.where is not None and not len(chosen := windows.filter(self.where)):
            raise self._nothing_chosen(counted(len(windows), "training clip"))
        return windows if self.where is None else chosen

    def update(self, *, of_clips: bool) -> None:
        """Brings the dataset up to date unless it is frozen, but not before a bad condition has been refused."""
        if self.where is not None:
            self.clips() if of_clips else self.samples()
        if not isinstance(self.project.out, FrozenOutput):
            self.outcomes = run_update(self.project)

    def by_stage(self, stage: Stage) -> dict[str, Any]:
        """Gives the totals."""
        project, table = self.project, stage.tables[0]
        if self.where is not None:
            self.update(of_clips=stage is EXPORT_CLIPS)
            rows = self.clips().table if stage is EXPORT_CLIPS else self.samples().samples
            project.observer.selection = {
                s: set(ticks) for s, ticks in rows.group_by("session").agg("first_tick").rows()
            }
        if isinstance(project.out, FrozenOutput):
            with self.alone():
                self.outcomes = export_version(project, project.out, stage)
        else:
            self.outcomes, _ = run_export(project, table.name)
        return dict((project.out.read_document(INDEX_OF[table].key) or {})["totals"])

    def alone(self) -> AbstractContextManager[None]:
        return turn_on(self.project)

    def finish(self, folder: str, totals: dict[str, Any], lines: list[str], *, as_json: bool) -> None:
        observer, uri = self.project.observer, self.project.out.store.uri(folder)
        print_problems(self.outcomes)
        if as_json:
            sessions = {name: outcome.as_json() for name, outcome in self.outcomes.items()}
            usage = asdict(observer.clients.usage)
            print_json(
                {
                    "folder": uri,
                    "totals": totals,
                    "sessions": sessions,
                    "model_usage": usage,
                    "removed": observer.guard.removed,
                }
            )
        else:
            spent = [f"Models: {usage_line(observer.clients.usage)}"] * bool(observer.clients.usage.calls)
            stdout.print(plain("\n".join([*lines, *spent])), soft_wrap=True)
        raise typer.Exit(int(any(outcome.status == "failed" for outcome in self.outcomes.values())))


@contextmanager
def exporting(
    out: str,
    version: str | None,
    where: str | None,
    jobs: int | None = None,
    *,
    captions: bool = False,
    max_calls: int | None = None,
    clip_settings: dict[str, Any] | None = None,
) -> Iterator[Export]:
    """`clip_settings` hold for this command alone."""
    with ProgressBars() as bars:
        bars.clients, bars.asks_models = Clients(max_calls), captions or max_calls is not None
        if version is None:
            project = reopen_project(out, jobs=jobs, observer=bars)
            if not bars.asks_models and Recipes.from_environment() != Recipes():
                bars.note(
                    "A model server is set, but is not asked. To pay for missing captions, add --captions."
                )
        elif captions:
            raise UsageError(f"the captions of {version} are frozen. Leave out --captions.")
        else:
            project = frozen_project(out, version, jobs, bars)
        settings = project.thresholds.model_dump(mode="json")
        settings["clips"] |= {
            name: value for name, value in (clip_settings or {}).items() if value is not None
        }
        yield Export(replace(project, thresholds=resolve_thresholds(settings, source="the options")), where)
