"""A bucket's address and credentials, from AWS's variables and shared files, in the order of AWS's own tools."""

import configparser
import os
from pathlib import Path
from threading import Lock

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider, Provider, StaticProvider

from wildworld_assets.config.settings import settings
from wildworld_assets.errors import StorageError, UsageError

_AMAZON_S3 = "https://s3.amazonaws.com"
# Other tools take a private server's address from these.
_OTHER_TOOLS_ENDPOINTS = (
    "AWS_ENDPOINT",
    "AWS_S3_ENDPOINT",
    "AWS_S3_ENDPOINT_URL",
    "FSSPEC_S3_ENDPOINT_URL",
    "S3_ENDPOINT",
    "S3_ENDPOINT_URL",
)
# What Kubernetes and ECS set in a pod or task that has a role.
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_INSTANCE_ROLE = "WILDWORLD_INSTANCE_ROLE"


def variable(name: str) -> str:
    """An environment variable's value, trimmed. Empty if it is not set."""
    return os.environ.get(name, "").strip()


def _sections(file_variable: str, default: str) -> dict[str, dict[str, str]]:
    path = Path(os.path.expandvars(variable(file_variable) or default)).expanduser()
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, UnicodeError, configparser.Error) as error:
        # Not quoted, since the line may hold a key.
        raise UsageError(
            f"{path} cannot be read ({type(error).__name__}), and it may say where the bucket is. "
            f"Correct it, or name another file in {file_variable}."
        ) from None
    return {" ".join(name.replace('"', "").split()): dict(parser[name]) for name in parser.sections()}


def _config_sections() -> dict[str, dict[str, str]]:
    return _sections("AWS_CONFIG_FILE", "~/.aws/config")


def named_profile() -> str:
    """The profile that the environment names. Empty if it names none."""
    return variable("AWS_PROFILE") or variable("AWS_DEFAULT_PROFILE")


def profile() -> dict[str, str]:
    """The settings of the profile in use. Those in the credentials file win over the config file's."""
    name, config = named_profile() or "default", _config_sections()
    credentials = _sections("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
    return config.get(name, {}) | config.get(f"profile {name}", {}) | credentials.get(name, {})


def _nested_endpoint(block: str) -> str:
    """From the indented lines under `s3 =`."""
    for line in block.splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "endpoint_url":
            return value.strip()
    return ""


def _endpoint_in_profile(service: str) -> str:
    settings = profile()
    services = {}
    if name := settings.get("services"):
        if f"services {name}" not in _config_sections():
            raise UsageError(
                f"the AWS profile names the section [services {name}], which its file lacks. Add it."
            )
        services = _config_sections()[f"services {name}"]
    return (
        _nested_endpoint(services.get(service, ""))
        or _nested_endpoint(settings.get(service, ""))
        or settings.get("endpoint_url", "")
    )


def _ignores_endpoints() -> bool:
    name = "ignore_configured_endpoint_urls"
    return (variable(f"AWS_{name.upper()}") or profile().get(name, "")).lower() == "true"


def configured_endpoint(service: str) -> str:
    """Of `s3` or `sts`. Empty if nothing names one."""
    if _ignores_endpoints():
        return ""
    return (
        variable(f"AWS_ENDPOINT_URL_{service.upper()}")
        or variable("AWS_ENDPOINT_URL")
        or _endpoint_in_profile(service)
    )


def s3_endpoint() -> str:
    """Amazon's only if nothing suggests that another server was meant."""
    if endpoint := configured_endpoint("s3"):
        return endpoint
    if named_profile() and not profile():
        raise UsageError(
            f"AWS_PROFILE is {named_profile()}, but AWS's files have no such profile. Correct or unset it."
        )
    for name in _OTHER_TOOLS_ENDPOINTS:
        if variable(name) and not _ignores_endpoints():
            raise UsageError(
                f"{name} is set, but only other tools read it, so the data would go to Amazon. "
                f"Set AWS_ENDPOINT_URL_S3 to the server that you mean, which for Amazon is {_AMAZON_S3}."
            )
    return _AMAZON_S3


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
