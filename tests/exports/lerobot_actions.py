"""Run by LeRobot's own Python: `lerobot_actions.py FOLDER`."""

import json
import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset

dataset = LeRobotDataset("local/export", root=sys.argv[1], video_backend="pyav")
items = [dataset[index] for index in range(len(dataset))]
features = ("action", "next.reward", "next.done", "episode_index")
columns = {name: [item[name].tolist() for item in items] for name in features}
print(json.dumps(columns | {"names": dataset.features["action"]["info"]["names"]}))
