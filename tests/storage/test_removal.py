"""Nothing that a user put anywhere is deleted, moved or written over."""

import ast
import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, document, update, wildworld
from wildworld_assets.errors import WildWorldError
from wildworld_assets.pipeline import reopen_project
from wildworld_assets.storage import LocalStore, remove
from wildworld_assets.wildbench.inputs import update_inputs

SETTINGS = {
    "bench": {"test_share": 0, "pinned_splits": {"held": "test"}},
    "filters": {"min_frames": 30},
    "clips": {"frames": 21, "height": 72, "width": 128},
}
EXPORTS = ["release_samples", "training_clips"]
PLACES = [
    "release/my-take-0000001/rgb.mp4",
    "release/my-take-0000001/receipt.json",
    "release/a-0000000/notes.txt",
    "release/a-0000000/depth.mkv",
    "release/b-0000000/state.csv",
    "clips/sessions/phone/take1/video.mp4",
    "clips/sessions/a/mine/video.mp4",
    "clips/sessions/b/b-c0000000/camera.txt",
    "bench_inputs/held-c0000005/video.mp4",
    "bench_inputs/mine/clip.json",
    "statistics/sessions/0123456789abcdef.js",
    "filtered_samples/mine.parquet",
    "sample_contents/mine.parquet",
    "failures/notes.json",
    ".wildworld/scratch/mine/notes.txt",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("removal")
    for name, ticks in (("a", 45), ("b", 60), ("held", 160)):
        make_capture(folder / "captures" / name, ticks)
    update(folder / "captures", folder / "out", SETTINGS, on_request=EXPORTS)
    update_inputs(reopen_project(folder / "out"), (72, 128))
    return folder


@pytest.fixture
def copied(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    update(tmp_path / "captures", tmp_path / "out", SETTINGS)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exported(out):
    return contents(out / "release") | contents(out / "clips")


def run(captures, out):
    (thresholds := out.with_suffix(".yaml")).write_text(json.dumps(SETTINGS))
    return wildworld("run", captures, "--out", out, "--thresholds", thresholds, "--json")


class World:
    def __init__(self, folder):
        self.captures, self.out, self.settings = folder / "captures", folder / "out", dict(SETTINGS)
        self.users_files = {}

    def plant(self):
        for path in (self.out / place for place in PLACES):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text('{"format": 1}')
                self.users_files[path] = path.read_bytes()

    def copy_exports(self):
        for ours, theirs in (
            ("release/b-0000000", "release/b-0000009"),
            ("clips/sessions/b", "clips/sessions/b2"),
        ):
            if (self.out / ours).exists() and not (self.out / theirs).exists():
                self.users_files |= contents(shutil.copytree(self.out / ours, self.out / theirs))

    def stricter(self):
        self.settings["filters"] = {"min_frames": 200}

    def looser(self):
        self.settings["filters"] = {"min_frames": 30}

    def hold_out_b(self):
        self.settings["bench"] = {"test_share": 0, "pinned_splits": {"b": "test"}}

    def remove_a(self):
        shutil.rmtree(self.captures / "a", ignore_errors=True)

    def break_b(self):
        (self.captures / "b/state.jsonl").write_text("")

    def run(self):
        update(self.captures, self.out, self.settings)

    def export(self):
        update(self.captures, self.out, self.settings, on_request=EXPORTS)

    def bench(self):
        update_inputs(reopen_project(self.out))

    def run_on_the_release(self):
        update(self.out / "release", self.out, self.settings)


@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["stricter", "looser", "hold_out_b", "remove_a", "break_b", "copy_exports"]),
            st.sampled_from(["run", "export", "bench", "run_on_the_release"]),
        ),
        min_size=3,
        max_size=4,
    )
)
def test_after_any_commands_every_file_that_we_did_not_write_is_unchanged(original, steps):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(shutil.copytree(original, folder, dirs_exist_ok=True)))
        for change, command in [*steps, ("looser", "export")]:
            getattr(world, change)()
            world.plant()
            theirs = world.users_files | contents(world.captures)
            with suppress(WildWorldError):
                getattr(world, command)()
            assert {path: path.exists() and path.read_bytes() for path in theirs} == theirs


@pytest.mark.usefixtures("copied")
def test_an_output_cannot_run_on_its_own_export(out):
    before = contents(out)
    done = wildworld("run", out / "release", "--out", out)
    assert (done.status, "Choose another --out" in done.stderr, contents(out)) == (2, True, before)


@pytest.mark.usefixtures("copied")
def test_an_export_that_is_linked_into_the_captures_stays(captures, out):
    (captures / "again").symlink_to(out / "release/a-0000000")
    shutil.rmtree(captures / "a")
    before = contents(out / "release/a-0000000")
    done = run(captures, out)
    assert (done.status, contents(out / "release/a-0000000")) == (0, before)
    assert "it is part of a capture" in done.stderr


@pytest.mark.usefixtures("copied")
@pytest.mark.parametrize("mishap", ["empty", "dangling", "session.json", "rgb.mp4"])
def test_a_session_that_cannot_be_seen_keeps_its_exports(captures, out, tmp_path, mishap):
    before = exported(out)
    shutil.copytree(captures / "a", tmp_path / "disk")
    if "." in mishap:
        (captures / "a" / mishap).unlink()
    else:
        shutil.rmtree(captures / "a")
        (captures / "a").mkdir() if mishap == "empty" else (captures / "a").symlink_to(tmp_path / "unmounted")
    outcome = update(captures, out, SETTINGS)["a"]
    assert (
        "rgb.mp4 is missing" in outcome.error
        if mishap == "rgb.mp4"
        else "exports stay" in outcome.warnings[0]
    )
    assert (exported(out), document(out, "statistics/statistics.json")["sessions"]) == (before, 2)

    (captures / "a").unlink() if mishap == "dangling" else shutil.rmtree(captures / "a")
    shutil.copytree(tmp_path / "disk", captures / "a")
    assert "qr_timestamps" not in update(captures, out, SETTINGS)["a"].computed
    assert exported(out) == before


@pytest.mark.usefixtures("copied")
def test_a_run_says_what_it_removed_and_what_it_left(captures, out):
    shutil.rmtree(captures / "a")
    (out / "release/a-0000000/state.csv").write_text("corrected by its user")
    before = exported(out)
    done = run(captures, out)
    gone = {str(path.relative_to(out)) for path in before.keys() - exported(out).keys()}
    assert {key for keys in done.json["removed"].values() for key in keys} == gone
    assert "Removed 6 files from release/a-0000000: their sample has left the dataset." in done.stderr
    assert [path.name for path in (out / "release/a-0000000").iterdir()] == ["state.csv"]
    assert "state.csv in place: it has changed" in done.stderr


def test_a_first_export_writes_over_nothing(captures, out):
    make_capture(captures / "a")
    update(captures, out, SETTINGS)
    (out / "release").mkdir()
    (out / "release/README.md").write_text("mine")
    done = wildworld("export", "release", "--out", out)
    assert (done.status, "README.md is in the way" in done.stderr) == (2, True)
    assert list(contents(out / "release").values()) == [b"mine"]


def test_only_the_listed_size_is_removed(out):
    store = LocalStore(out)
    for key in "abc":
        store.write(f"x/{key}", b"12")
    assert remove(store, {"x/a": 2, "x/b": 3, "x/missing": None}) == ["x/a"]
    assert sorted(store.files("x")) == ["b", "c"]


def test_nothing_else_in_the_product_deletes():
    deleting = {"unlink", "rmtree", "rmdir", "delete", "remove_object"}
    callers = {
        str(path.relative_to(REPOSITORY / "wildworld_assets"))
        for path in (REPOSITORY / "wildworld_assets").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in deleting and ast.unparse(node.value) != "np"
    }
    # The browser's cache is a scratch folder of its own.
    assert callers - {"viewer/video_cache.py"} == {f"storage/{n}.py" for n in ("base", "local", "s3")}
