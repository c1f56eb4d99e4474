"""Timing commands, and printing figures beside their targets."""

import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.footage import CACHE

_TURN_S = 2
_POLL_S = 0.02


@dataclass(repr=False)
class Cost:
    wall_s: float
    cpu_s: float
    peak_gb: float

    def __repr__(self):
        return f"{self.wall_s:.1f} s ({self.cpu_s:.1f} s of CPU, {self.peak_gb:.2f} GB)"


class _Timed:
    """A process, and how long it has been allowed to run."""

    def __init__(self, command, log, **options):
        self._command, self._log, self._wall_s = [str(part) for part in command], log, 0
        self._options, self._process, self.cost = options, None, None
        self._peak_kib = 0

    def run(self, seconds=math.inf):
        started = time.perf_counter()
        if self._process:
            os.kill(self._process.pid, signal.SIGCONT)
        else:
            self._process = subprocess.Popen(
                self._command, stdout=self._log, stderr=self._log, **self._options
            )
        while not (ended := os.wait4(self._process.pid, os.WNOHANG))[0]:
            if time.perf_counter() - started > seconds:
                os.kill(self._process.pid, signal.SIGSTOP)
                self._wall_s += time.perf_counter() - started
                return
            # Not ru_maxrss, which a child inherits from this process.
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text()):
                self._peak_kib = int(peak[1])
            time.sleep(_POLL_S)
        _, status, usage = ended
        self._process.returncode = os.waitstatus_to_exitcode(status)
        if self._process.returncode:
            self._log.seek(0)
            raise RuntimeError(f"{self._command} failed:\n{self._log.read().decode()[-2000:]}")
        wall_s = self._wall_s + time.perf_counter() - started
        self.cost = Cost(wall_s, usage.ru_utime + usage.ru_stime, self._peak_kib * 1024 / 1e9)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@contextmanager
def _timed(command, **options):
    with tempfile.TemporaryFile() as log, closing(_Timed(command, log, **options)) as timed:
        yield timed


def cost_of(*command, **options):
    """Of a whole process, its start-up included."""
    with _timed(command, **options) as timed:
        timed.run()
        return timed.cost


def costs_in_turns(*commands):
    """Each has the machine to itself for a turn while the others are paused.

    A shared host's speed drifts by a fifth within minutes. This way the drift slows all of them alike.
    """
    with ExitStack() as stack:
        processes = [stack.enter_context(_timed(command)) for command in commands]
        while going := [process for process in processes if not process.cost]:
            for process in going:
                process.run(_TURN_S)
        return [process.cost for process in processes]


@contextmanager
def work_folder():
    """On the cache's file system, so that captures can be hard links."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def report(what, value, *, at_most=None, at_least=None):
    """Prints a figure, and says whether it meets its target."""
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = f"at most {at_most}" if at_most is not None else f"at least {at_least}" if at_least else None
    print(
        f"{what}: {value:.3f}" + (f" (target {target}: {'met' if met else 'MISSED'})" if target else ""),
        flush=True,
    )
    return met


def run_cases(*cases):
    """Those named on the command line, or all. Exits with 1 if a target is missed."""
    by_name = {case.__name__: case for case in cases}
    met = [by_name[name]() for name in sys.argv[1:] or by_name]
    sys.exit(not all(met))
