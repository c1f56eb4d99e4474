"""How quickly the dataset's browser answers in Chromium: `python -m benchmarks.viewer [many] [long]`."""

import json
import os
import re
import statistics
import time
from contextlib import contextmanager

import polars as pl

from benchmarks import footage
from benchmarks.measuring import report, run_cases, work_folder
from tests.support.browser import browser_page
from tests.support.commands import WILDWORLD, document, update
from tests.support.servers import Process, wait_for
from wildworld_assets.report.sample_index import SAMPLE_INDEX_KEY
from wildworld_assets.report.stages import DETAILS_KEY

SESSIONS, SESSION_S, LONG_S = 3500, 48, 3600
TRIALS = 5
_HAS_A_FRAME = "document.getElementById('position')?.textContent"


def _multiplied(work):
    """Only one session is curated. The others are hard links to its files, with their own rows in the index."""
    captures, out, first = work / "captures", work / "out", "hunt-0000"
    footage.capture_root(captures, source := footage.session(SESSION_S))
    out.mkdir()
    cuts = [
        {"session": first, "first_tick": t, "last_tick": t, "note": "a cut"} for t in range(99, 1400, 100)
    ]
    (out / "exclusions.yaml").write_text(json.dumps({"exclude": cuts}))
    update(captures, out)
    names = [f"hunt-{number:04d}" for number in range(SESSIONS)]
    tables = list(out.glob(f"*/{first}.parquet"))
    for name in names[1:]:
        (captures / name).mkdir()
        for file in source.iterdir():
            os.link(file, captures / name / file.name)
        for table in tables:
            os.link(table, table.with_stem(name))
    index = pl.read_parquet(out / SAMPLE_INDEX_KEY)
    rows = pl.DataFrame({"session": names}).join(index.drop("session"), how="cross", maintain_order="left")
    rows = rows.with_columns(sample_id=pl.col("session") + pl.col("sample_id").str.strip_prefix(first))
    rows.write_parquet(out / SAMPLE_INDEX_KEY)
    details = document(out, DETAILS_KEY)
    details["sessions"] = [details["sessions"][0] | {"name": name} for name in names]
    (out / DETAILS_KEY).write_text(json.dumps(details))
    print(f"{SESSIONS:,} sessions, {rows.height:,} samples")
    return out


@contextmanager
def _viewing(out):
    """A page, and the server's address."""
    with Process([WILDWORLD, "view", "--out", out, "--port", 0], out.parent / "log") as server:
        address = wait_for(lambda: re.search(r"http://\S+", server.log.read_text()), "the server")[0]
        with browser_page() as page:
            page.goto(f"{address}/static/icon.svg")
            yield page, address


def _seconds(page, addresses, is_done):
    """The median time in the page's own clock, from asking for an address until `is_done`."""
    times_s = []
    for address in addresses:
        page.goto(address, wait_until="commit")
        times_s.append(page.wait_for_function(f"() => ({is_done}) && performance.now()").json_value() / 1000)
        # So that one trial's videos are not still being cut in the next.
        page.goto("about:blank")
        time.sleep(3)
    print(" ".join(f"{seconds:.2f}" for seconds in times_s))
    return statistics.median(times_s)


def many():
    """Each trial opens other sessions, so nothing of theirs is cached. Each loads the page anew."""
    has_a_picture = "document.querySelector('.card img')?.naturalWidth"
    with work_folder() as work, _viewing(_multiplied(work)) as (page, address):
        cases = {
            "the first page, to its first picture": (lambda n: f"/?offset={n * 48}", has_a_picture),
            "a search": (lambda n: f"/?q=thrust+boar+hunt-1{n}&sort=-motion", has_a_picture),
            "a condition": (lambda n: f"/?where=frames>9{n}&offset={9000 * (n + 1)}", has_a_picture),
            "a sample's first frame": (lambda n: f"/samples/hunt-200{n}-0000700", _HAS_A_FRAME),
            "a frame within a session": (
                lambda n: f"/sessions/hunt-300{n}?tick={1000 + 7 * n}",
                _HAS_A_FRAME,
            ),
        }
        met = [
            report(
                f"{what}, s", _seconds(page, [address + path(n) for n in range(TRIALS)], is_done), at_most=1
            )
            for what, (path, is_done) in cases.items()
        ]
        samples = [f"{address}/samples/hunt-210{n}-0000700" for n in range(TRIALS)]
        report("ready to play, s", _seconds(page, samples, "document.querySelector('video')?.readyState > 2"))
    return all(met)


def long():
    """An hour with a 1,000 Hz mouse. Its pictures are small, since only its length is at issue."""
    with work_folder() as work:
        footage.capture_root(work / "captures", footage.indexed_session(LONG_S, footage.SIZE_SMALL))
        update(work / "captures", work / "out")
        with _viewing(work / "out") as (page, address):
            places = [f"{address}/sessions/hunt-0000?tick={20_000 * (n + 1)}" for n in range(TRIALS)]
            return report(
                "a frame within an hour's session, s", _seconds(page, places, _HAS_A_FRAME), at_most=1
            )


if __name__ == "__main__":
    run_cases(many, long)
