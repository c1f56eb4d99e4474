"""Run by LeRobot's own Python: `lerobot_steps.py FOLDER`. It prints each episode's steps, as it reads them."""

import json
import sys
from collections import defaultdict

from lerobot.datasets.lerobot_dataset import LeRobotDataset

dataset = LeRobotDataset("local/doom", root=sys.argv[1])
episodes = [defaultdict(list) for _ in range(dataset.num_episodes)]
for index in range(len(dataset)):
    item = dataset[index]
    item["brightness"] = item["observation.images.rgb"].mean() * 255
    for key in ("action", "next.reward", "next.done", "brightness"):
        episodes[item["episode_index"]][key].append(item[key].item())
print(json.dumps(episodes))
