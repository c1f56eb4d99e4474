"""How large a file that we parse may be. docs/sources.md lists these."""

from typing import BinaryIO

from wildworld_assets.errors import CaptureError, UsageError

MIB = 2**20
MAX_SIDE_PIXELS = 8192
MAX_NESTING = 32
MAX_DOCUMENT_BYTES = 4 * MIB
"""Of a settings file, a prompt, a line of a log or a cell of a sheet."""
MAX_RESULTS_BYTES = 256 * MIB
"""Of a file of verdicts or of another tool's results, unpacked."""
MAX_SHEET_BYTES = 1024 * MIB
MAX_SHEET_COLUMNS = 20_000
MAX_SHEET_CELLS = 200_000_000
MAX_SKELETON_BYTES = 4096 * MIB
MAX_ARRAY_BYTES = 1024 * MIB
"""Of a log's arrays together, as their headers declare them. Pictures are read a few at a time, and do not count."""
MAX_PICTURES = 2_000_001
MAX_EPISODES = 200_000
MAX_DATASET_INDEX_BYTES = 256 * MIB
"""Of a file in which another tool's dataset lists its episodes or features."""


class LimitError(CaptureError):
    def __init__(self, where: str, limit: str) -> None:
        super().__init__(f"{where} is over the limit of {limit}. Check the tool that wrote it.")


def mebibytes(size_bytes: int) -> str:
    return f"{size_bytes // MIB:,} MiB"


def read_setting_file(file: BinaryIO, name: str, most_bytes: int = MAX_DOCUMENT_BYTES) -> bytes:
    """For a file that is no capture's, and so stops the command if it is too large."""
    if len(content := file.read(most_bytes + 1)) > most_bytes:
        raise UsageError(
            f"{name} is over the limit of {mebibytes(most_bytes)}. Check that it is the right file."
        )
    return content
