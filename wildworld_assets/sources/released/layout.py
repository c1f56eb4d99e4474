"""The released dataset's layout: a folder per sample that is aligned already and has no session.json."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pydantic import Field, ValidationError

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES, LimitError
from wildworld_assets.errors import AccessDeniedError, CaptureError, StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import RGB_FILE, STATE_FILE
from wildworld_assets.sources.description import CAPTURE_FORMAT, Names, SessionSpec
from wildworld_assets.sources.json_text import decode_text, parse_json
from wildworld_assets.sources.released.steps import ExportedSteps
from wildworld_assets.sources.shared_description import shared_description
from wildworld_assets.storage import Store, open_store
from wildworld_assets.wording import did_you_mean, invalid_keys

DEPTH_FILE, SKELETON_FILE = "depth.mkv", "skeleton.npz"
INPUTS_FILE = "inputs.jsonl"
EDGES_FILE, NAMES_FILE = "skeleton_edges.json", "names.json"
SAMPLE_FILE = "sample.json"
"""Only in exports: what the layout has no place for, such as the depth scale."""

_BARE = {
    "format": CAPTURE_FORMAT,
    "fps": 30,
    "log": STATE_FILE,
    "rgb": {"file": RGB_FILE},
    "clock": {"file": RGB_FILE},
    "sync": "index",
}
_SHARED: WeakKeyDictionary[Store, dict[str, Any]] = WeakKeyDictionary()


class ReleasedSpec(SessionSpec):
    """What a session.json would say of a released sample. Its `clock` is never read."""

    skeleton_file: str | None = None
    split: Literal["train", "test"] | None = Field(default=None, exclude_if=lambda value: value is None)
    steps: ExportedSteps | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def declared_split(self) -> Literal["train", "test"] | None:
        return self.split

    @property
    def is_released(self) -> bool:
        return True

    @property
    def files(self) -> dict[str, str]:
        return super().files | ({"skeleton": self.skeleton_file} if self.skeleton_file else {})


def _read_object(store: Store, key: str) -> dict[str, Any]:
    with store.open(key) as file:
        content = file.read(MAX_DOCUMENT_BYTES + 1)
    if len(content) > MAX_DOCUMENT_BYTES:
        raise LimitError(store.uri(key), "4 MiB")
    try:
        document = parse_json(decode_text(content, store.uri(key)), store.uri(key))
    except ValueError as error:
        raise CaptureError(f"{store.uri(key)} is not JSON: {error}. Correct it, or copy it again.") from error
    if not isinstance(document, dict):
        raise CaptureError(f"{store.uri(key)} must hold a JSON object. Correct it and run again.")
    return document


def _validated(fields: dict[str, Any], source: str) -> ReleasedSpec:
    try:
        return ReleasedSpec.model_validate(_BARE | fields)
    except ValidationError as error:
        raise CaptureError(f"{source}: {invalid_keys(error)}. Correct it and run again.") from error


def _in_or_beside(root: Store, file: str) -> tuple[dict[str, Any], str]:
    with suppress(FileNotFoundError):
        return _read_object(root, file), root.uri(file)
    above = root.uri().rstrip("/").rpartition("/")[0]
    # A bucket has nothing above it, and what is above a root may be closed to this user.
    if not above.endswith(":/"):
        with suppress(FileNotFoundError, StorageError, AccessDeniedError):
            parent = open_store(above or "/")
            return _read_object(parent, file), parent.uri(file)
    return {}, file


def shared_fields(root: Store) -> dict[str, Any]:
    """The root's names and bones, read once for the thousands of samples of a root."""
    if root not in _SHARED:
        edges, edges_source = _in_or_beside(root, EDGES_FILE)
        names, names_source = _in_or_beside(root, NAMES_FILE)
        if unknown := sorted(names.keys() - Names.model_fields.keys()):
            raise CaptureError(
                f"{names_source}: unknown key {unknown[0]}{did_you_mean(unknown[0], Names.model_fields)}. "
                f"Use {', '.join(Names.model_fields)}."
            )
        bones = {key: pairs for key, pairs in edges.items() if key == "npc" or key.startswith(("em_", "wp_"))}
        _SHARED[root] = {
            "version": digest([edges, names]),
            "skeleton_edges": _validated({"skeleton_edges": bones}, edges_source).skeleton_edges,
            "names": _validated({"names": names}, names_source).names,
        }
    return _SHARED[root]


def shared_version(root: Store) -> str:
    """Changes with the root's names or bones, which no sample's own folder shows."""
    return str(shared_fields(root)["version"])


def _exported_fields(sample: dict[str, Any]) -> dict[str, Any]:
    kept = ("format", "game", "view", "fps", "frame_rate", "names", "skeleton_edges", "split", "steps")
    return {key: sample[key] for key in kept if sample.get(key) is not None}


def released_spec(
    root: Store, name: str, *, has: Callable[[str], bool], fps: Callable[[], float]
) -> ReleasedSpec:
    """A user's names go over a sample's own. A sample's own bones go over the root's, which may mix games."""
    shared = shared_fields(root)
    sample = _read_object(root, f"{name}/{SAMPLE_FILE}") if has(SAMPLE_FILE) else {}
    depth = {"file": DEPTH_FILE, "scale": sample.get("depth_scale"), "curve": sample.get("depth_curve")}
    if isinstance(described := shared_description(root).get("depth"), dict):
        depth |= {key: described[key] for key in ("scale", "curve") if key in described}
    fields = _exported_fields(sample) | {
        "fps": sample.get("fps") or fps(),
        "depth": depth if has(DEPTH_FILE) else None,
        "inputs": INPUTS_FILE if has(INPUTS_FILE) else None,
        "skeleton_file": SKELETON_FILE if has(SKELETON_FILE) else None,
    }
    spec = _validated(fields, SAMPLE_FILE)
    names = {kind: getattr(spec.names, kind) | getattr(shared["names"], kind) for kind in Names.model_fields}
    edges = spec.skeleton_edges if "skeleton_edges" in fields else shared["skeleton_edges"]
    return spec.model_copy(update={"names": spec.names.model_copy(update=names), "skeleton_edges": edges})
