"""Run by LeRobot's own Python: `lerobot_tools.py FOLDER SCRATCH`. It normalises, splits and deletes."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.datasets.dataset_tools import delete_episodes, split_dataset
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.processor.normalize_processor import NormalizerProcessorStep


def actions(dataset):
    return torch.stack(list(dataset.hf_dataset["action"]))


def described(dataset):
    largest = 0
    for mode in (NormalizationMode.QUANTILES, NormalizationMode.QUANTILE10):
        step = NormalizerProcessorStep(
            features={"action": PolicyFeature(FeatureType.ACTION, actions(dataset).shape[1:])},
            norm_map={FeatureType.ACTION: mode},
            stats=dataset.meta.stats,
        )
        largest = max(largest, float(step({"action": actions(dataset)})["action"].abs().max()))
    return {
        "largest": largest,
        "has_all_stats": dataset.meta.stats.keys() == dataset.meta.features.keys(),
        "has_true_mean": bool(np.allclose(dataset.meta.stats["action"]["mean"], actions(dataset).mean(0))),
        "last_picture": list(dataset[len(dataset) - 1]["observation.images.rgb"].shape),
    }


whole, scratch = LeRobotDataset("local/export", root=sys.argv[1]), Path(sys.argv[2])
parts = split_dataset(whole, {"first": [0], "second": [1]}, output_dir=scratch / "split")
rest = delete_episodes(whole, [1], output_dir=scratch / "rest")
print(json.dumps([described(dataset) for dataset in (whole, *parts.values(), rest)]))
