import sys
import threading
import time
from itertools import count

import pytest

from wildworld_assets.recorder.streams import Worker

SETTLE_S = 0.01
PATIENCE_S = 20


def is_interrupted(call, *, at_step):
    """Raises KeyboardInterrupt at that step of Python code, in whichever function, as a signal can."""
    steps = count()

    def trace(*_):
        if next(steps) == at_step:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def started(call):
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    return thread


def ends(thread, within_s=PATIENCE_S):
    thread.join(within_s)
    return not thread.is_alive()


@pytest.mark.parametrize("later", [[], ["b", "c"]])
def test_an_interrupt_anywhere_in_put_leaves_a_worker_that_goes_on_and_stops(later):
    def interrupt(step):
        handled = []
        worker = Worker("test", handled.append, capacity=1)
        time.sleep(SETTLE_S)
        interrupted = is_interrupted(lambda: worker.put("a"), at_step=step)
        time.sleep(SETTLE_S)
        assert ends(started(lambda: [*map(worker.put, later), worker.stop()])), step
        assert handled in (later, ["a", *later])
        return interrupted

    assert next(step for step in count() if not interrupt(step)) > 3


def test_put_waits_for_room_and_keeps_the_order():
    may_go_on, handled = threading.Event(), []
    worker = Worker("test", lambda item: (may_go_on.wait(), handled.append(item)), capacity=2)
    for item in range(3):
        worker.put(item)
    assert worker.is_full
    feeder = started(lambda: [*map(worker.put, range(3, 2000)), worker.stop()])
    assert not ends(feeder, within_s=0.1)
    may_go_on.set()
    assert ends(feeder)
    assert handled == list(range(2000))
