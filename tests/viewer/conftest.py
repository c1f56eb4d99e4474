import shutil

import pytest

from tests.support.captures import NAMES, make_capture, time_ms
from tests.support.commands import update
from tests.support.recordings import write_events
from tests.support.viewer import MARKUP, ODD_NAME, PINS, serving


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """`hunt` has a repeated frame, a dropped one and a dark stretch. Tests that write take `own_out`."""
    work = tmp_path_factory.mktemp("viewer")
    shown = [*range(51), *range(50, 110), *range(111, 400)]
    hunt = make_capture(
        work / "captures/hunt", 400, shown=shown, dark=range(220, 250), depth=True, inputs="inputs.jsonl"
    )
    events = [
        (0, {"mouse": [0, 0]}),
        (120.5, {"down": "q"}),
        (125.5, {"mouse": [7, -2]}),
        (130.5, {"up": "q"}),
    ]
    write_events(
        hunt / "inputs.jsonl", [(time_ms(step), event) for step, event in [*events, (400, events[0][1])]]
    )
    names = NAMES | {"monster": {"21": MARKUP}, "action": {"0/1": {"name": "tiptoe", "category": "movement"}}}
    make_capture(work / "captures" / ODD_NAME, 90, names=names)
    update(work / "captures", work / "out", PINS)
    return work


@pytest.fixture(scope="module")
def site(made):
    with serving(made / "out") as site:
        yield site


@pytest.fixture
def own_out(made, out):
    return shutil.copytree(made / "out", out)
