"""The topology of deploy/compose.yaml as plain processes, from the same instance settings."""

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import dagster as dg

from tests.support.commands import REPOSITORY
from tests.support.servers import Process, postgres_server, redis_server, wait_for
from wildworld_assets.engine.output import Output
from wildworld_assets.storage import open_store

BIN = Path(sys.executable).parent


class Cluster:
    def __init__(self, folder, stack, environment):
        self.folder, self._stack, self._environment = folder, stack, environment
        self.thresholds = folder / "thresholds.yaml"
        self.thresholds.write_text("")
        self.out = Output(open_store(environment["WILDWORLD_OUT"]))
        self.instance = stack.enter_context(dg.DagsterInstance.from_config(str(self._home("observer"))))

    def _home(self, name):
        (home := self.folder / name).mkdir()
        shutil.copy(REPOSITORY / "deploy/dagster.yaml", home)
        return home

    def _start(self, name, command, **settings):
        """Each has a Dagster home and a temporary folder of its own."""
        home = self._home(name)
        (home / "tmp").mkdir()
        environment = (
            os.environ | self._environment | {"DAGSTER_HOME": str(home), "TMPDIR": str(home / "tmp")}
        )
        process = Process(command, self.folder / f"{name}.log", env=environment | settings, cwd=REPOSITORY)
        return self._stack.enter_context(process)

    def start_worker(self, name):
        options = ["--queues", "dagster", "--concurrency", "1", "--hostname", name, "--loglevel", "INFO"]
        worker = self._start(name, [BIN / "celery", "-A", "wildworld_assets.defs.worker", "worker", *options])
        wait_for(lambda: "ready." in worker.log.read_text(), name)
        return worker

    def start_daemon(self):
        command = [BIN / "dagster-daemon", "run", "-w", "workspace.yaml"]
        # A socket's path must be short, so the daemon keeps the machine's temporary folder.
        return self._start("daemon", command, WILDWORLD_THRESHOLDS=str(self.thresholds), TMPDIR="")

    def statistics(self):
        return self.out.read_document("statistics/statistics.json") or {}

    def runs(self, *statuses):
        return self.instance.get_runs(dg.RunsFilter(statuses=list(statuses) or None))


@contextmanager
def cluster(folder, bucket, **settings):
    """MinIO must be running, with its settings in the environment."""
    with ExitStack() as stack:
        environment = {
            "WILDWORLD_POSTGRES_URL": stack.enter_context(postgres_server()),
            "WILDWORLD_REDIS_URL": stack.enter_context(redis_server(folder)),
            "WILDWORLD_CAPTURES": f"s3://{bucket}/captures",
            "WILDWORLD_OUT": f"s3://{bucket}/out",
            "WILDWORLD_JOBS": "1",
            "WILDWORLD_POLL_S": "3",
            "WILDWORLD_SETTLE_S": "1",
            **settings,
        }
        stack.enter_context(mock.patch.dict(os.environ, environment))
        yield Cluster(folder, stack, environment)
