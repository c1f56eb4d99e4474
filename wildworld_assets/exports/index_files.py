"""Where the files are that span the sessions of the release and of the clips, and whose they are."""

from wildworld_assets.engine.output import Output
from wildworld_assets.errors import ForeignFileError, UsageError
from wildworld_assets.exports.clip_states import NORMALISATION_FILE
from wildworld_assets.exports.clips import CAMERA_FILE, CLIPS_FOLDER, SKELETON_VIDEO_FILE
from wildworld_assets.exports.release import RELEASE_FOLDER
from wildworld_assets.sources.released.layout import EDGES_FILE
from wildworld_assets.storage import remove
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import RELEASE_SAMPLES, TRAINING_CLIPS

INDEX_FILE, CARD_FILE, CHECKSUMS_FILE = "index.json", "README.md", "SHA256SUMS"
METADATA_FILES = {
    "metadata.json": None,
    "metadata_camera.json": CAMERA_FILE,
    "metadata_skeleton.json": SKELETON_VIDEO_FILE,
}
# Without the vocabulary, which may be put there on purpose, to number the ids as another export does.
INDEX_KEYS = {
    RELEASE_SAMPLES: tuple(
        f"{RELEASE_FOLDER}/{name}" for name in (INDEX_FILE, EDGES_FILE, CARD_FILE, CHECKSUMS_FILE)
    ),
    TRAINING_CLIPS: tuple(
        f"{CLIPS_FOLDER}/{name}" for name in (INDEX_FILE, *METADATA_FILES, NORMALISATION_FILE)
    ),
}


def has_been_exported(out: Output, table: Table) -> bool:
    return bool(out.sessions(table)) or "fingerprint" in (out.read_document(INDEX_KEYS[table][0]) or {})


def refuse_foreign_index(out: Output, table: Table) -> None:
    """Before the first export, a file in the place of one of its indexes is somebody else's."""
    found = [key for key in INDEX_KEYS[table] if out.store.size_bytes(key) is not None]
    if found and not has_been_exported(out, table):
        raise UsageError(str(ForeignFileError(out.store.uri(found[0]))))


def withdraw_index(out: Output, table: Table) -> None:
    """Before a session's files change, so that an interrupted export does not look whole."""
    index, *others = INDEX_KEYS[table]
    # The index last: it may be the only proof that the others are ours.
    remove(out.store, [*others, index])
