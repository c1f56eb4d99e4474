import json
import os
import re
import subprocess

import pytest
import yaml

from tests.support.commands import REPOSITORY
from tests.support.servers import program
from wildworld_assets.defs.jobs import CALLS_MODELS_TAG, DECODES_TAG

DEPLOY = REPOSITORY / "deploy"
SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD")


def deploy_file(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def compose_config(secrets, **settings):
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "--env-file", DEPLOY / "env.example"]
    environment = os.environ | dict.fromkeys(secrets, "chosen") | settings
    return subprocess.run(
        [*command, "config", "--format", "json"], capture_output=True, text=True, env=environment
    )


@pytest.mark.servers
def test_compose_is_valid_publishes_only_to_this_machine_and_has_no_default_password():
    services = json.loads(compose_config(SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert "volumes" not in services["worker"]
    for secret in SECRETS:
        assert secret in compose_config(set(SECRETS) - {secret}).stderr


def test_both_deployments_limit_the_tags_that_runs_carry():
    runs = deploy_file("dagster.yaml")["concurrency"]["runs"]
    helm = deploy_file("helm-values.yaml")["dagsterDaemon"]["runCoordinator"]["config"]
    for limits in (runs["tag_concurrency_limits"], helm["queuedRunCoordinator"]["tagConcurrencyLimits"]):
        assert {(limit["key"], limit["value"]) for limit in limits} == {
            (DECODES_TAG, "true"),
            (CALLS_MODELS_TAG, "true"),
        }


def test_both_deployments_name_the_postgresql_driver_that_is_installed():
    url = deploy_file("compose.yaml")["x-environment"]["WILDWORLD_POSTGRES_URL"]
    scheme = deploy_file("helm-values.yaml")["postgresql"]["postgresqlScheme"]
    assert scheme == url.partition("://")[0] == "postgresql+psycopg2"


def test_the_chart_gives_a_run_a_whole_lease_to_start():
    values = deploy_file("helm-values.yaml")
    (code,) = values["dagster-user-deployments"]["deployments"]
    lease_s = {setting["name"]: setting["value"] for setting in code["env"]}["WILDWORLD_LEASE_S"]
    assert values["dagsterDaemon"]["runMonitoring"]["startTimeoutSeconds"] >= float(lease_s)


def test_compose_pulls_no_image_of_minio():
    for service in deploy_file("compose.yaml")["services"].values():
        assert "minio/minio" not in str(service)
        if build := service.get("build"):
            dockerfile = (DEPLOY / build["context"] / build["dockerfile"]).read_text()
            assert not re.search(r"^(FROM|ARG) .*minio/minio", dockerfile, re.MULTILINE)


@pytest.mark.servers
def test_minio_is_built_here_unless_another_image_is_named():
    def base(image):
        minio = json.loads(compose_config(SECRETS, MINIO_IMAGE=image).stdout)["services"]["minio"]
        assert "image" not in minio, "a build would take the name of the user's image"
        return minio["build"]["args"]["MINIO_IMAGE"]

    dockerfile = (DEPLOY / "minio.Dockerfile").read_text()
    assert f" AS {base('')}\n" in dockerfile
    assert base("mine:1") == "mine:1"
    assert dockerfile.endswith("FROM ${MINIO_IMAGE}\n")
