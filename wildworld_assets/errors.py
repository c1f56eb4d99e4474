"""The errors that users see. Each message names the file or setting, the cause and a remedy."""


class WildWorldError(Exception):
    """Shown as its message, with no traceback."""

    # Without it, tools that list the package's signatures fail on the errors that it exports.
    def __init__(self, *message: object) -> None:
        super().__init__(*message)


class UsageError(WildWorldError):
    """Wrong arguments or settings, found before anything was changed."""


class CaptureError(WildWorldError):
    """A fault of one session's input: the same input would fail the same way again."""


class StorageError(WildWorldError):
    """A folder or bucket could not be read or written: a later try may succeed."""


class MissingFileError(CaptureError):
    """A file that the session names is not there, which may only be for now."""


class AccessDeniedError(UsageError):
    """The credentials are good, but not for this place."""


class PluginError(WildWorldError):
    """A plug-in raised, or gave something that it should not. That says nothing against a session."""


class ForeignFileError(WildWorldError):
    def __init__(self, uri: str) -> None:
        super().__init__(f"{uri} is in the way, and no receipt says that it is ours. Move it, and run again.")
