"""Ends the engine if the recorder is killed outright, which the engine would never notice."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_GRACE_S = 2


@contextmanager
def watched(scenario_path: str) -> Iterator[None]:
    """The engine is known by its scenario, a file in a scratch folder of its own."""
    command = [sys.executable, "-P", __file__]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True, text=True
    ) as starter:
        print(scenario_path, file=starter.stdin, flush=True)
        starter.wait()
        yield


def _end_the_engine(scenario_path: str) -> None:
    import psutil

    for process in psutil.process_iter(["cmdline"]):
        if scenario_path in (process.info["cmdline"] or ()):
            # Asked first, so that it frees its shared memory.
            with suppress(psutil.Error):
                process.terminate()
                time.sleep(_GRACE_S)
                process.kill()


if __name__ == "__main__":
    # It detaches, to survive a kill of the recorder's whole tree. The pipe ends when the recorder does.
    if os.fork() == 0 and (path := sys.stdin.read().removesuffix("\n")):
        _end_the_engine(path)
