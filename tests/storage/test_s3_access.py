"""Keys with few rights, and credentials from profiles and roles. Every role service here is a mock on 127.0.0.1."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from minio import MinioAdmin
from minio.credentials.providers import StaticProvider

from tests.dataset.released_samples import make_released
from tests.support.commands import update, wildworld
from tests.support.servers import MinioServer, free_port
from wildworld_assets.storage import open_store

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@pytest.mark.servers
@pytest.mark.parametrize("region", ["", "eu-west-3"])
def test_the_documented_policy_is_enough_with_no_region_set(tmp_path, captures, monkeypatch, region):
    monkeypatch.setenv("MINIO_SITE_REGION", region)
    make_released(captures / "0001")
    with MinioServer(tmp_path) as minio:
        minio.client.make_bucket("lab", region or None)
        minio.upload(captures, "lab", "public/part1/")
        statements = [
            {
                "Action": ["s3:ListBucket"],
                "Resource": ["arn:aws:s3:::lab"],
                "Condition": {"StringLike": {"s3:prefix": ["public/part1/*", "out/*"]}},
            },
            {"Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::lab/public/part1/*"]},
            {
                "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"],
                "Resource": ["arn:aws:s3:::lab/out/*"],
            },
            {"Action": ["s3:GetBucketLocation"], "Resource": ["arn:aws:s3:::lab"], "Effect": "Deny"},
        ]
        root = StaticProvider(*(minio.environment[name] for name in KEYS))
        admin = MinioAdmin(endpoint=minio.address, credentials=root, secure=False, region=region)
        admin.policy_add(
            "few",
            policy={"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | s for s in statements]},
        )
        admin.user_add("reader", "reader-secret")
        admin.attach_policy(["few"], user="reader")
        for name, value in (
            minio.environment | dict(zip(KEYS, ("reader", "reader-secret"), strict=True))
        ).items():
            monkeypatch.setenv(name, value)
        assert update("s3://lab/public/part1", "s3://lab/out")["0001"].status == "ok"
        assert "refuses access" in wildworld("run", "s3://lab/public", "--out", tmp_path / "out").stderr


class Services(BaseHTTPRequestHandler):
    """An instance's metadata, a container's agent, a token service, and a bucket that notes who asks."""

    def answer(self):
        keys = {"AccessKeyId": "role", "SecretAccessKey": "secret", "Expiration": "2999-01-01T00:00:00Z"}
        if self.path.startswith("/bucket"):
            self.server.signers.append(self.headers["Authorization"].split("Credential=")[1].split("/")[0])
            body = "<ListBucketResult><Name>bucket</Name></ListBucketResult>"
        elif "AssumeRoleWithWebIdentity" in self.path:
            fields = "".join(
                f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "t"}).items()
            )
            result = "AssumeRoleWithWebIdentityResult"
            body = f"<R><{result}><Credentials>{fields}</Credentials></{result}></R>"
        else:
            self.server.role_requests += 1
            body = "name" if self.path.endswith(("/", "/token")) else json.dumps(keys | {"Token": "t"})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def services(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Services) as server:
        server.signers, server.role_requests, server.url = [], 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(name, server.url)
        (tmp_path / "token").write_text("jwt")
        profiles = (
            f"[{name}]\naws_access_key_id={name}\naws_secret_access_key=s\n" for name in ("default", "lab")
        )
        (tmp_path / "credentials").write_text("".join(profiles))
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("settings", "signer"),
    [
        ({KEYS[0]: "own", KEYS[1]: "s", "AWS_PROFILE": "lab", "WILDWORLD_INSTANCE_ROLE": "on"}, "own"),
        ({"AWS_PROFILE": "lab", "WILDWORLD_INSTANCE_ROLE": "on"}, "lab"),
        ({}, "default"),
        ({"WILDWORLD_INSTANCE_ROLE": "on"}, "role"),
        ({"AWS_CONTAINER_CREDENTIALS_FULL_URI": "{url}/agent"}, "role"),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "{folder}/token", "AWS_ROLE_ARN": "arn:role"}, "role"),
    ],
)
def test_where_credentials_come_from(services, monkeypatch, tmp_path, settings, signer):
    for name, value in (settings | {"AWS_SHARED_CREDENTIALS_FILE": "{folder}/credentials"}).items():
        monkeypatch.setenv(name, value.format(url=services.url, folder=tmp_path))
    assert open_store("s3://bucket").files("") == {}
    assert services.signers == [signer]
    assert signer == "role" or not services.role_requests


def test_no_role_is_asked_for_unless_something_says_so(services, out, monkeypatch):
    def refusal():
        done = wildworld("run", "s3://bucket/raw", "--out", out)
        assert (done.status, services.role_requests, services.signers) == (2, 0, [])
        return done.stderr

    assert "needs credentials" in refusal()
    monkeypatch.setenv("WILDWORLD_INSTANCE_ROLE", "on")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert "WILDWORLD_INSTANCE_ROLE asks for gave no credentials" in refusal()
    monkeypatch.setenv("AWS_PROFILE", "missing")
    assert "AWS_PROFILE is missing, but" in refusal()
