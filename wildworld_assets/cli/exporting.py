"""What every export command does before and after it writes."""

from dataclasses import asdict, dataclass
from typing import Any

import typer

from wildworld_assets.cli.progress import terminal_command
from wildworld_assets.cli.summary import exit_status, print_problems, usage_line
from wildworld_assets.cli.terminal import plain, print_json, stdout
from wildworld_assets.defs.runner import run_export
from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.home import output_lock
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.clips import CLIPS_FOLDER
from wildworld_assets.exports.contents import Options
from wildworld_assets.exports.requests import job_of, totals_of, write_export
from wildworld_assets.exports.standalone import WEBDATASET, Job
from wildworld_assets.llm.prompt import ModelRoles
from wildworld_assets.pipeline import PIPELINE, reopen_project
from wildworld_assets.versions.export import frozen_project


@dataclass(frozen=True)
class Exported:
    job: Job
    totals: dict[str, Any]
    outcomes: dict[str, Outcome]

    @property
    def folder(self) -> str:
        return self.job.out.store.uri(self.job.name)

    def finish(self, lines: list[str], *, as_json: bool, **fields: Any) -> None:
        command = self.job.project.command
        print_problems(self.outcomes)
        if as_json:
            print_json(
                {
                    "folder": self.folder,
                    "totals": self.totals,
                    "sessions": {name: outcome.as_json() for name, outcome in self.outcomes.items()},
                    "model_usage": asdict(command.clients.usage),
                    "removed": command.guard.removed,
                    "warnings": command.observer.warnings,
                    **fields,
                }
            )
        else:
            spent = [f"Models: {usage_line(command.clients.usage)}"] if command.clients.usage.calls else []
            stdout.print(plain("\n".join([*lines, *spent])), soft_wrap=True)
        raise typer.Exit(exit_status(self.outcomes))


def export_to(
    out: str,
    name: str,
    version: str | None,
    jobs: int | None = None,
    *,
    captions: bool = False,
    max_calls: int | None = None,
    **options: Any,
) -> Exported:
    """`options` are the fields of `Options`. The live dataset is brought up to date first."""
    with terminal_command(max_calls=max_calls, asks_models=captions or max_calls is not None) as command:
        if version is None:
            project = reopen_project(out, jobs=jobs, command=command)
            if not command.asks_models and ModelRoles.from_environment() != ModelRoles():
                command.observer.note(
                    "A model server is set, but is not asked. To pay for missing captions, add --captions."
                )
        elif captions:
            raise UsageError(f"the captions of {version} are frozen. Leave out --captions.")
        else:
            project = frozen_project(PIPELINE, out, version, jobs, command)
        job = job_of(project, name, Options(**options))
        # A bad condition is refused before anything changes.
        if job.where is not None and name in (CLIPS_FOLDER, WEBDATASET):
            job.clips()
        elif job.where is not None:
            job.samples()
        if version is None:
            outcomes = run_export(job)
        else:
            with output_lock(project):
                outcomes = write_export(job)
        if not (totals := totals_of(job.out, name)):
            raise UsageError(f"the dataset changed while {name} was written. Export it again.")
        return Exported(job, totals, outcomes)
