"""Where a bucket's credentials come from. A role is asked for only when the environment says that there is one."""

from threading import Lock

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider, Provider, StaticProvider

from wildworld_assets.config.settings import settings
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.storage.s3_settings import configured_endpoint, named_profile, profile, variable

# What Kubernetes and ECS set in a pod or task that has a role.
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_INSTANCE_ROLE = "WILDWORLD_INSTANCE_ROLE"


class _Role(Provider):
    """minio's provider, which renews the credentials before they expire, with its errors in plain words."""

    def __init__(self, asked_by: str, endpoint: str, http: urllib3.PoolManager) -> None:
        self._asked_by, self._lock, self._has_answered = asked_by, Lock(), False
        self._provider = IamAwsProvider(custom_endpoint=endpoint.rstrip("/") or None, http_client=http)

    def retrieve(self) -> Credentials:
        try:
            with self._lock:
                credentials = self._provider.retrieve()
        except (urllib3.exceptions.HTTPError, OSError, ValueError, KeyError, SyntaxError) as error:
            # Not quoted, since it may hold a token.
            raise (StorageError if self._has_answered else UsageError)(
                f"the role that {self._asked_by} asks for gave no credentials ({type(error).__name__}). "
                "Check that this pod or instance has one."
            ) from None
        self._has_answered = True
        return credentials


def _profile_keys() -> Provider | None:
    found = profile()
    keys = [found.get("aws_access_key_id", ""), found.get("aws_secret_access_key", "")]
    if all(keys):
        return StaticProvider(keys[0], keys[1], found.get("aws_session_token"))
    if name := named_profile():
        raise UsageError(
            f"AWS_PROFILE is {name}, but AWS's files have no keys under that name. For a profile that "
            "signs in another way, set the variables that `aws configure export-credentials --format env` prints."
        )
    return None


def credentials_provider(http: urllib3.PoolManager) -> Provider:
    """Keys in variables, else a named profile, else a role that the environment names, else the default profile."""
    keys = [variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")]
    if all(keys):
        return StaticProvider(keys[0], keys[1], variable("AWS_SESSION_TOKEN") or None)
    if any(keys):
        raise UsageError("only one of the two keys is set. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    if not named_profile():
        if asked_by := next(filter(variable, _ROLE_VARIABLES), None):
            is_web_identity = asked_by == _ROLE_VARIABLES[0]
            return _Role(asked_by, configured_endpoint("sts") if is_web_identity else "", http)
        if settings().instance_role:
            return _Role(_INSTANCE_ROLE, variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"), http)
    if provider := _profile_keys():
        return provider
    raise UsageError(
        "an s3:// location needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
        f"or on an instance that has a role, {_INSTANCE_ROLE}=on."
    )
