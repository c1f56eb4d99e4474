"""Where a bucket's credentials come from. A role is asked for only when the environment says that there is one."""

import configparser
import os
from threading import Lock

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import AWSConfigProvider, IamAwsProvider, Provider, StaticProvider

from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.settings import settings

# What Kubernetes and ECS set in a pod or task that has a role.
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_INSTANCE_ROLE = "WILDWORLD_INSTANCE_ROLE"


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


class _Role(Provider):
    """minio's provider, which renews the credentials before they expire, with its errors in plain words."""

    def __init__(self, variable: str, endpoint: str, http: urllib3.PoolManager) -> None:
        self._variable, self._lock, self._has_answered = variable, Lock(), False
        self._provider = IamAwsProvider(custom_endpoint=endpoint.rstrip("/") or None, http_client=http)

    def retrieve(self) -> Credentials:
        try:
            with self._lock:
                credentials = self._provider.retrieve()
        except (urllib3.exceptions.HTTPError, OSError, ValueError, KeyError, SyntaxError) as error:
            # Not quoted, since it may hold a token.
            raise (StorageError if self._has_answered else UsageError)(
                f"the role that {self._variable} asks for gave no credentials ({type(error).__name__}). "
                "Check that this pod or instance has one."
            ) from None
        self._has_answered = True
        return credentials


def _profile() -> Provider | None:
    try:
        found = AWSConfigProvider().retrieve()
    except (ValueError, configparser.Error):
        if name := _setting("AWS_PROFILE"):
            raise UsageError(
                f"AWS_PROFILE is {name}, but the credentials file has no keys under that name. For a profile that "
                "signs in another way, set the variables that `aws configure export-credentials --format env` prints."
            ) from None
        return None
    return StaticProvider(found.access_key, found.secret_key, found.session_token)


def credentials_provider(http: urllib3.PoolManager) -> Provider:
    """Keys in variables, else a named profile, else a role that the environment names, else the default profile."""
    keys = [_setting("AWS_ACCESS_KEY_ID"), _setting("AWS_SECRET_ACCESS_KEY")]
    if all(keys):
        return StaticProvider(keys[0], keys[1], _setting("AWS_SESSION_TOKEN") or None)
    if any(keys):
        raise UsageError("only one of the two keys is set. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    if not _setting("AWS_PROFILE"):
        if variable := next(filter(_setting, _ROLE_VARIABLES), None):
            is_web_identity = variable == _ROLE_VARIABLES[0]
            token_service = _setting("AWS_ENDPOINT_URL_STS") or _setting("AWS_ENDPOINT_URL")
            return _Role(variable, token_service if is_web_identity else "", http)
        if settings().instance_role:
            return _Role(_INSTANCE_ROLE, _setting("AWS_EC2_METADATA_SERVICE_ENDPOINT"), http)
    if provider := _profile():
        return provider
    raise UsageError(
        "an s3:// location needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
        f"or on an instance that has a role, {_INSTANCE_ROLE}=on."
    )
