"""The connection to a bucket: its settings, its retries, and its errors in plain words."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit
from xml.etree import ElementTree

import certifi
import tenacity
import urllib3
from minio import Minio
from minio.credentials.providers import StaticProvider
from minio.error import InvalidResponseError, MinioException, S3Error, ServerError

from wildworld_assets.errors import AccessDeniedError, StorageError, UsageError
from wildworld_assets.storage.s3_settings import credentials_provider, profile, s3_endpoint, variable

T = TypeVar("T")

RETRY_FOR_S = 90.0
"""Long enough for a server to restart."""
# An endpoint that has never answered is more likely mistyped than restarting.
_FIRST_CONTACT_S = 3.0

_TRANSIENT_CODES = (
    "InternalError",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "XMinioServerNotInit",
)
_DEFAULT_REGION = "us-east-1"
_REGION_CODES = ("AuthorizationHeaderMalformed", "PermanentRedirect", "InvalidRegion", "RetryHead")
_KEY_CODES = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken")


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, S3Error):
        return (error.code or "").startswith(_TRANSIENT_CODES)
    return isinstance(
        error, urllib3.exceptions.HTTPError | ServerError | InvalidResponseError | ConnectionError
    )


def _named_region(error: S3Error) -> str | None:
    """A server that is asked in the wrong region says which is right."""
    if error.code not in _REGION_CODES:
        return None
    in_body = re.search(rb"<Region>([\w-]+)</Region>", error.response.data or b"")
    return error.response.headers.get("x-amz-bucket-region") or (in_body[1].decode() if in_body else None)


class _CheckedPool(urllib3.PoolManager):
    """S3 answers 200 before a copy or a multipart upload has ended, and puts any error in the body.

    minio looks only at the status.
    """

    def urlopen(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:  # type: ignore[override]
        response = super().urlopen(method, url, **options)
        # Only an object's own bytes are streamed, and those may be anything.
        if response.status != 200 or not options.get("preload_content", True):
            return response
        is_copy = "x-amz-copy-source" in options["headers"]
        is_completion = method == "POST" and "uploadId=" in url
        if is_copy or is_completion or b"<Error" in response.data:
            _check_body(response, needs_etag=is_copy or is_completion)
        return response


def _check_body(response: urllib3.BaseHTTPResponse, *, needs_etag: bool) -> None:
    try:
        root = ElementTree.fromstring(response.data.strip())
    except ElementTree.ParseError:
        raise urllib3.exceptions.ProtocolError("the answer was cut off") from None
    if root.tag.rpartition("}")[2] == "Error":
        raise S3Error(response, root.findtext("{*}Code"), root.findtext("{*}Message"), None, None, None)
    if needs_etag and not root.findtext("{*}ETag"):
        raise urllib3.exceptions.ProtocolError("the answer has no ETag")


def _pool(kind: type[urllib3.PoolManager]) -> urllib3.PoolManager:
    certificates = variable("AWS_CA_BUNDLE") or profile().get("ca_bundle") or variable("SSL_CERT_FILE")
    return kind(
        timeout=urllib3.Timeout(connect=5, read=60),
        maxsize=32,
        retries=False,
        ca_certs=certificates or certifi.where(),
    )


class Connection:
    """With no region it learns each bucket's from the server's refusal, which takes no right of its own."""

    def __init__(
        self, endpoint: str, access_key: str = "", secret_key: str = "", token: str = "", region: str = ""
    ) -> None:
        self._has_answered = False
        self._endpoint, self._region_of = endpoint, dict[str, str]()
        self._http = _pool(_CheckedPool)
        self._credentials = (
            StaticProvider(access_key, secret_key, token or None)
            if access_key
            else credentials_provider(_pool(urllib3.PoolManager))
        )
        self._client_in = cache(self._new_client)
        self.client = self._client_in(region or _DEFAULT_REGION)

    def _new_client(self, region: str) -> Minio:
        try:
            url = urlsplit(self._endpoint)
            if url.scheme not in ("http", "https") or "@" in url.netloc or url.path.strip("/"):
                raise ValueError
            secure = url.scheme == "https"
            return Minio(
                url.netloc,
                credentials=self._credentials,
                secure=secure,
                region=region,
                http_client=self._http,
            )
        except ValueError:
            # Not quoted, since a mistaken one may hold a password.
            raise UsageError(
                "AWS_ENDPOINT_URL must look like http://host:9000, with no user or path, and AWS_REGION like "
                "eu-west-1. So must AWS_ENDPOINT_URL_S3, and a profile's endpoint_url and region."
            ) from None

    def _in_its_region(self, bucket: str, request: Callable[[Minio], T]) -> T:
        region = self._region_of.get(bucket)
        try:
            return request(self._client_in(region) if region else self.client)
        except S3Error as error:
            if (named := _named_region(error)) in (None, region):
                raise
            self._region_of[bucket] = str(named)
            return request(self._client_in(named))

    def call(self, uri: str, request: Callable[[Minio], T]) -> T:
        """`request` is tried again, with backoff, after a transient error."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_exponential(multiplier=0.2, max=5) + tenacity.wait_random(0, 0.2),
            stop=tenacity.stop_after_delay(RETRY_FOR_S if self._has_answered else _FIRST_CONTACT_S),
            reraise=True,
        )
        try:
            result: T = retrying(self._in_its_region, uri.split("/")[2], request)
        except S3Error as error:
            self._has_answered = True
            raise self._refusal(error, uri) from None
        except (urllib3.exceptions.HTTPError, MinioException, ConnectionError, SyntaxError) as error:
            raise (StorageError if self._has_answered else UsageError)(
                f"cannot reach {uri}: no S3 server answers at {self._endpoint} ({type(error).__name__}). "
                "Check AWS_ENDPOINT_URL or whatever else names it, and that the server is up."
            ) from None
        self._has_answered = True
        return result

    def _refusal(self, error: S3Error, uri: str) -> Exception:
        if error.code == "NoSuchKey":
            return FileNotFoundError(uri)
        if error.code == "NoSuchBucket":
            return UsageError(
                f"the bucket of {uri} does not exist at {self._endpoint}. Check its name, or make it."
            )
        if error.code in _KEY_CODES:
            return (AccessDeniedError if error.code == "AccessDenied" else UsageError)(
                f"{self._endpoint} refuses access to {uri} ({error.code}). Check AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or the profile or role, and what it may do."
            )
        if error.code == "PreconditionFailed":
            return StorageError(f"{uri} was replaced while it was being read. Run again.")
        return StorageError(
            f"{self._endpoint} refuses a request for {uri} ({error.code}). Fix that and run again."
        )


@cache
def _connection(process_id: int, settings: frozenset[tuple[str, str]]) -> Connection:
    """One per process, since a forked child must not share its parent's sockets."""
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or profile().get("region", "")
    return Connection(s3_endpoint(), region=region)


def connection() -> Connection:
    """This process's connection, for the AWS settings that are now in the environment."""
    names = (name for name in os.environ if name.startswith(("AWS_", "WILDWORLD_INSTANCE_ROLE")))
    return _connection(os.getpid(), frozenset((name, os.environ[name]) for name in names))
