"""Run by LeRobot's own Python: `lerobot_writer.py FOLDER`. It writes datasets, and saves what it reads back."""

import inspect
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

LENGTHS, SIZE, NAMES = (23, 31, 17), (64, 96, 3), ["steer", "gas", "brake"]


def picture(number):
    """Blocks of its own, so that no neighbour could pass for it."""
    blocks = np.random.default_rng(number).integers(60, 200, (4, 6, 3), np.uint8)
    return blocks.repeat(16, axis=0).repeat(16, axis=1)


def write(root, dtype):
    camera = {"dtype": dtype, "shape": SIZE, "names": ["height", "width", "channels"]}
    features = {
        "observation.images.front": camera,
        "observation.images.rear": dict(camera),
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
        "action": {"dtype": "float32", "shape": (3,), "names": NAMES},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create("local/drive", 15, root=root, features=features)
    chance, numbers = np.random.default_rng(0), iter(range(1000))
    for episode, length in enumerate(LENGTHS):
        for step in range(length):
            frame = {
                "observation.images.front": picture(next(numbers)),
                "observation.images.rear": picture(next(numbers)),
                "observation.state": chance.normal(size=2).astype(np.float32),
                "action": chance.uniform(-1, 1, 3).astype(np.float32),
                "next.reward": chance.normal(size=1).astype(np.float32),
                "next.done": np.array([step == length - 1]),
            }
            task = f"Drive to gate {episode % 2}."
            if "task" in inspect.signature(dataset.add_frame).parameters:
                dataset.add_frame(frame, task=task)
            else:
                dataset.add_frame(frame | {"task": task})
        dataset.save_episode()
    if hasattr(dataset, "finalize"):
        dataset.finalize()


if __name__ == "__main__":
    for dtype in ("video", "image"):
        write(root := Path(sys.argv[1], dtype), dtype)
        dataset = LeRobotDataset("local/drive", root=root, video_backend="pyav")
        items = [dataset[index] for index in range(len(dataset))]
        np.savez(
            root.with_suffix(".npz"), **{key: np.stack([item[key] for item in items]) for key in items[0]}
        )
