"""Run by LeRobot's own Python: `lerobot_reader.py FOLDER EVERY`."""

import json
import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset


def row(item):
    picture = item["observation.images.rgb"]
    number = sum(int(picture[:, 2:6, 8 * bit + 2 : 8 * bit + 6].mean() > 0.5) << bit for bit in range(12))
    return [number, int(item["game.tick"]), int(item["episode_index"]), item["task"]]


def rows(backend):
    dataset = LeRobotDataset("local/export", root=sys.argv[1], video_backend=backend)
    return [row(dataset[index]) for index in range(0, len(dataset), int(sys.argv[2]))]


print(json.dumps({backend: rows(backend) for backend in ("pyav", "torchcodec")}))
