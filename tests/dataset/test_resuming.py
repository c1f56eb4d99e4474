"""The docs' loop, killed in the middle of an epoch."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.captures import make_capture
from tests.support.commands import code_blocks, update

pytest.importorskip("torchdata")
pytestmark = pytest.mark.slow

TRAIN = """
import json, os, signal, sys
import torch
from wildworld_assets import open_dataset

rank, ranks, last_step = int(sys.argv[1]), 2, int(sys.argv[2])
windows = open_dataset("out").windows(frames=3, size=(8, 8), stride=5, split=None)
steps = iter(range(1000))

def train(batch):
    if next(steps) == last_step:
        os.killpg(0, signal.SIGKILL)
    print(json.dumps(batch["ticks"][:, 0].tolist()), flush=True)
"""


def test_each_rank_goes_on_in_the_same_order(captures, out, tmp_path):
    make_capture(captures / "s", 120)
    update(captures, out)
    [loop] = [block for block in code_blocks("docs/training-data.md", "python") if "torchdata" in block]
    (script := tmp_path / "train.py").write_text(TRAIN + loop)

    def batches(rank, last_step):
        command = [sys.executable, script, str(rank), str(last_step)]
        ran = subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, process_group=0, check=False
        )
        assert ran.returncode == (-signal.SIGKILL if last_step >= 0 else 0)
        return [json.loads(line) for line in ran.stdout.splitlines()]

    first_epoch = []
    for rank in (0, 1):
        unbroken = batches(rank, -1)
        (tmp_path / f"loader-{rank}.pt").unlink()
        assert batches(rank, 8) + batches(rank, -1) == unbroken
        assert (len(unbroken), unbroken[:6] != unbroken[6:12]) == (18, True)
        first_epoch += [tick for batch in unbroken[:6] for tick in batch]
    assert sorted(first_epoch) == [*range(0, 116, 5)]
