"""Making the command's runs part of the UI's code location."""

from typing import Any

import dagster as dg
from dagster._core.definitions.repository_definition import SINGLETON_REPOSITORY_NAME
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin

# As in workspace.yaml.
_LOCATION_NAME = "wildworld"


def give_runs_an_origin(instance: dg.DagsterInstance) -> None:
    """`execute_in_process` records none, and the UI then leaves the run off its timeline and its job's page."""
    repository = RemoteRepositoryOrigin(
        RegisteredCodeLocationOrigin(_LOCATION_NAME), SINGLETON_REPOSITORY_NAME
    )
    create_run = instance.create_run_for_job

    def with_origin(job_def: dg.JobDefinition, **options: Any) -> dg.DagsterRun:
        return create_run(job_def, remote_job_origin=repository.get_job_origin(job_def.name), **options)

    instance.create_run_for_job = with_origin  # type: ignore[method-assign,assignment]
