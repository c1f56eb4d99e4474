"""What is to be scored."""

from collections.abc import Sequence

from pydantic import BaseModel

from wildworld_assets.config.limits import MAX_RESULTS_BYTES, read_setting_file
from wildworld_assets.errors import UsageError
from wildworld_assets.storage import LocalStore, open_store
from wildworld_assets.video.encoding import Size
from wildworld_assets.wildbench.metrics.catalog import REFERENCES
from wildworld_assets.wording import height_and_width, listed

_MIN_SIDE = 64
# A clip's 81 frames are held in memory.
_MAX_SIDE = 4096


class Entry(BaseModel):
    """One row of the table. Each location is a full path or an s3:// address."""

    videos: str | None = None
    """None for the reference rows."""
    poses: str | None = None
    tracks: str | None = None
    vbench: list[str] = []


def split_location(file: str) -> tuple[str, str]:
    """The folder and the name of a path or an s3:// address."""
    folder, slash, name = file.rpartition("/")
    return folder or slash or ".", name


def read_file(file: str) -> bytes:
    """The bytes at a path or an s3:// address. Raises UsageError if it is missing or too large."""
    folder, name = split_location(file)
    try:
        with open_store(folder).open(name) as opened:
            return read_setting_file(opened, file, MAX_RESULTS_BYTES)
    except FileNotFoundError:
        raise UsageError(f"there is no file {file}.") from None


def full_file(file: str) -> str:
    """A file's absolute location. Raises UsageError for a local one that is not there."""
    folder, name = split_location(file)
    store = open_store(folder)
    if isinstance(store, LocalStore) and not (store.root / name).is_file():
        raise UsageError(f"there is no file {file}.")
    return store.uri(name)


def full_folder(folder: str) -> str:
    """A folder's absolute location. Raises UsageError for a local one that is not there."""
    store = open_store(folder)
    if isinstance(store, LocalStore) and not store.root.is_dir():
        raise UsageError(f"there is no folder {folder}.")
    return store.uri()


def _pairs(arguments: Sequence[str], form: str) -> list[tuple[str, str]]:
    pairs = [argument.partition("=")[::2] for argument in arguments]
    for argument, (name, location) in zip(arguments, pairs, strict=True):
        if not name.strip() or not name.isprintable() or not location:
            raise UsageError(f"{argument!r} must have the form {form}.")
    return pairs


def parse_entries(
    models: Sequence[str],
    *,
    poses: Sequence[str] = (),
    tracks: Sequence[str] = (),
    vbench: Sequence[str] = (),
) -> dict[str, Entry]:
    """From the command line's NAME=LOCATION arguments. The reference rows come last."""
    entries: dict[str, Entry] = {}
    for name, folder in _pairs(models, "NAME=DIR"):
        if name in entries or name in REFERENCES:
            raise UsageError(f"two rows would be called {name}. Give this model another name.")
        entries[name] = Entry(videos=full_folder(folder))
    entries |= {name: Entry() for name in REFERENCES}
    for option, arguments in {"poses": poses, "tracks": tracks, "vbench": vbench}.items():
        for name, location in _pairs(arguments, f"--{option} NAME={'FILE' if option == 'vbench' else 'DIR'}"):
            if name not in entries:
                raise UsageError(f"--{option} names {name}, but the rows are {listed(list(entries))}.")
            if option == "vbench":
                entries[name].vbench.append(full_file(location))
            elif getattr(entries[name], option):
                raise UsageError(f"--{option} names {name} twice.")
            else:
                setattr(entries[name], option, full_folder(location))
    return entries


def parse_size(text: str) -> Size | None:
    """The size of the benchmark's clips; None for no text."""
    if not text:
        return None
    height, width = height_and_width(text)
    shorter, longer = sorted((height, width))
    faults = {
        f"is over the limit of {_MAX_SIDE:,} pixels a side": longer > _MAX_SIDE,
        f"is under the limit of {_MIN_SIDE} pixels a side": shorter < _MIN_SIDE,
        "has an odd side, which H.264 cannot hold": height % 2 or width % 2,
        "has one side over four times the other": longer > 4 * shorter,
    }
    if fault := next((fault for fault, is_so in faults.items() if is_so), None):
        raise UsageError(f"the size {text!r} {fault}. Give a height and a width such as 544x960.")
    return height, width
