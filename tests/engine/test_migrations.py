"""What a release stored stays good. stored_outputs.tar.xz holds three captures, and what each release made of them.

To add a release, unpack that file, and run `python -m tests.engine.test_migrations FOLDER NAME PROGRAM` with
that release's `wildworld`. Leave out `.wildworld/dagster`, and pack with `tar --format=pax` for exact times.
"""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.captures import make_capture, number_of
from tests.support.commands import table, wildworld
from tests.support.model_server import ModelServer
from wildworld_assets import open_dataset

TABLES = ("qr_timestamps", "frame_luma", "engine_states", "aligned_samples", "filtered_samples")


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("stored_outputs.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def first_window(out, captures, **options):
    window = open_dataset(out, captures=captures, **options).windows(frames=9, size=None, split=None)[0]
    assert list(map(number_of, window["rgb"])) == list(window["ticks"])
    return window["ticks"].tolist(), window["caption"]


@pytest.mark.parametrize("release", ["first", "format-1"])
def test_a_stored_output_opens_and_keeps_its_values_and_paid_captions(stored, release, captioner):
    out, captures = stored / release, stored / "captures"
    window, before = first_window(out, captures), {name: table(out, name) for name in TABLES}
    captions = table(out, "segment_captions")

    now = wildworld("run", captures, "--out", out, "--json").json

    statuses = {name: session["status"] for name, session in now["sessions"].items()}
    assert statuses == {"dark": "ok", "torn": "failed", "whole": "ok"}
    assert now["model_usage"]["calls"] == 0
    assert table(out, "segment_captions").select(captions.columns).equals(captions)
    for name, rows in before.items():
        # The torn session's video may be scanned before its log fails.
        found = (
            table(out, name).select(rows.columns).join(rows, on="session", how="semi", maintain_order="left")
        )
        assert found.equals(rows), name
    assert first_window(out, captures)[0] == window[0]
    assert not any(
        session["computed"] for session in wildworld("run", "--out", out, "--json").json["sessions"].values()
    )


def test_a_frozen_version_reads_the_same_after_a_run(stored):
    out, captures = stored / "format-1", stored / "captures"
    window, files = first_window(out, captures, version="v1"), sorted(out.glob("versions/**/*.*"))
    contents = list(map(Path.read_bytes, files))
    wildworld("run", captures, "--out", out, "--thresholds", "defaults")
    assert first_window(out, captures, version="v1") == window
    assert list(map(Path.read_bytes, files)) == contents


def store_output(folder, name, program):
    if not (captures := folder / "captures").exists():
        make_capture(captures / "whole", 100, depth=True)
        make_capture(captures / "dark", 100, dark=range(40))
        (make_capture(captures / "torn", 5) / "state.jsonl").write_text("")
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        server.set_environment(patch, "CAPTION")
        subprocess.run([program, "run", captures, "--out", folder / name], check=False)
        subprocess.run([program, "freeze", "v1", "--out", folder / name], check=False)


if __name__ == "__main__":
    store_output(Path(sys.argv[1]), *sys.argv[2:])
