"""Which server is asked, and what its answers are taken to mean. The server is a mock on 127.0.0.1."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.storage import open_store
from wildworld_assets.storage.s3_settings import s3_endpoint

MULTIPART = bytes(6 * 2**20)


def error(code):
    return f'<?xml version="1.0" encoding="UTF-8"?>\n  \n<Error><Code>{code}</Code></Error>'


class Bucket(BaseHTTPRequestHandler):
    """Answers 200 to everything. A listing, copy or completion gets the next of `script`, if there is one."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, body = self.command, ""
        if "list-type" in self.path:
            kind, body = "list", "<ListBucketResult><Name>bucket</Name></ListBucketResult>"
        elif "?uploads" in self.path:
            body = "<Result><UploadId>1</UploadId></Result>"
        elif self.command == "POST" or "x-amz-copy-source" in self.headers:
            kind, body = (
                "finish",
                '<Result xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><ETag>"e"</ETag></Result>',
            )
        elif self.command == "DELETE" and "uploadId" in self.path:
            kind = "abort"
        if kind in ("list", "finish") and self.server.script:
            body = self.server.script.pop(0)
        self.server.asked.append(kind)
        self.send_response(200)
        self.send_header("ETag", '"e"')
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.script, server.asked = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "key")
        yield server
        server.shutdown()


@pytest.mark.parametrize("first", [error("InternalError"), "<Result><ETa", "<Result/>", ""])
@pytest.mark.parametrize("act", [lambda s: s.write("big", MULTIPART), lambda s: s.copy("a", "b")])
def test_a_passing_fault_inside_a_200_is_tried_again(bucket, first, act):
    bucket.script = [first]
    act(open_store("s3://bucket"))
    assert bucket.asked.count("finish") == 2


def test_a_lasting_error_inside_a_200_is_an_error_and_loses_nothing(bucket):
    store, bucket.script = open_store("s3://bucket"), [error("InvalidPart")] * 3
    with pytest.raises(StorageError, match=r"s3://bucket/big \(InvalidPart\)"):
        store.write("big", MULTIPART)
    assert bucket.asked[-1] == "abort"
    with pytest.raises(StorageError, match="InvalidPart"):
        store.move("a", "b")
    assert "DELETE" not in bucket.asked
    with pytest.raises(StorageError, match="InvalidPart"):
        store.files("")


def test_the_variable_for_s3_wins_over_the_general_one(bucket, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.server_port}")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{bucket.server_port}")
        assert (open_store("s3://bucket").files(""), bucket.asked) == ({}, ["list"])


CONFIG = """
[default]
endpoint_url = of-default
[profile lab]
endpoint_url = of-lab
services = ours
[profile nested]
s3 =
  endpoint_url = of-nested
[profile plain]
region = eu-west-1
[profile torn]
services = gone
[services ours]
sts =
  endpoint_url = of-sts
s3 =
  endpoint_url = of-services
"""


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    """Only reads the settings: nothing is sent."""
    (tmp_path / "config").write_text(CONFIG)
    (tmp_path / "credentials").write_text("[keys]\nendpoint_url = of-keys")

    def endpoint(**variables):
        files = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
        for name, value in ({name: str(tmp_path / file) for name, file in files.items()} | variables).items():
            monkeypatch.setenv(name, value)
        return s3_endpoint()

    return endpoint


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "of-default"),
        ({"AWS_PROFILE": "lab"}, "of-services"),
        ({"AWS_DEFAULT_PROFILE": "nested"}, "of-nested"),
        ({"AWS_PROFILE": "keys"}, "of-keys"),
        ({"AWS_PROFILE": "lab", "AWS_ENDPOINT_URL": "general"}, "general"),
        ({"AWS_PROFILE": "plain"}, "https://s3.amazonaws.com"),
        ({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "True"}, "https://s3.amazonaws.com"),
    ],
)
def test_where_the_endpoint_comes_from(endpoint, variables, expected):
    assert endpoint(**variables) == expected


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_PROFILE": "plain", "S3_ENDPOINT_URL": "mine"}, "would go to Amazon"),
        ({"AWS_PROFILE": "lba"}, "no such profile"),
        ({"AWS_PROFILE": "torn"}, "services gone"),
        ({"AWS_CONFIG_FILE": __file__}, "cannot be read"),
    ],
)
def test_a_slip_does_not_choose_amazon(endpoint, variables, cause):
    with pytest.raises(UsageError, match=cause):
        endpoint(**variables)
