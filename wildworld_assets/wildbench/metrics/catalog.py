"""The metrics, their columns in the paper's Table 1, and the names of what measures them."""

from dataclasses import dataclass
from typing import Any, Literal

from wildworld_assets.curation.timeline import CLIP_FRAMES

TRUE_VIDEO, FROZEN_FRAME = "true_video", "frozen_frame"
REFERENCES = (TRUE_VIDEO, FROZEN_FRAME)

FLOW_BACKEND = "OpenCV DIS flow"
POSE_BACKEND = "OpenCV odometry"
TRACK_BACKEND = "OpenCV tracker"
OLD_TRACK_BACKEND = "OpenCV tracker that kept lost points"
PIXEL_BACKEND = "OpenCV"
VBENCH, VIPE = "VBench", "ViPE"


@dataclass(frozen=True)
class MetricColumn:
    name: str
    heading: str
    unit: Literal["percent", "world units", "degrees", "dB", "own, higher", "own, lower"]
    paper_tool: str

    @property
    def lower_is_better(self) -> bool:
        return self.unit not in ("percent", "dB", "own, higher")

    def is_paper_tool(self, backend: str) -> bool:
        """Servers dress a model's name up, as in `models/gemini-3-flash-preview`."""
        wanted, given = (name.lower().replace(" ", "-") for name in (self.paper_tool, backend))
        return wanted in given if self.name == "action_following" else wanted == given

    def text(self, value: float, *, signed: bool = False) -> str:
        digits = 2 if self.unit in ("percent", "degrees", "dB") else 3
        return f"{value:{'+' if signed else ''}z.{digits}f}"


TABLE_1 = (
    MetricColumn("motion_smoothness", "MS", "percent", VBENCH),
    MetricColumn("dynamic_degree", "DD", "percent", VBENCH),
    MetricColumn("aesthetic_quality", "AQ", "percent", VBENCH),
    MetricColumn("image_quality", "IQ", "percent", VBENCH),
    MetricColumn("ate", "ATE", "world units", VIPE),
    MetricColumn("rpe", "RPE", "world units", VIPE),
    MetricColumn("action_following", "Action Following", "percent", "Gemini 3 Flash"),
    MetricColumn("state_alignment", "State Alignment", "percent", "TAPNext"),
)
ROTATION = (
    MetricColumn("ate_degrees", "ATE°", "degrees", VIPE),
    MetricColumn("rpe_degrees", "RPE°", "degrees", VIPE),
)
FIDELITY = (
    MetricColumn("psnr", "PSNR", "dB", ""),
    MetricColumn("control", "Control", "dB", ""),
    MetricColumn("ssim", "SSIM", "own, higher", ""),
    MetricColumn("perceptual_distance", "Perceptual distance", "own, lower", ""),
    MetricColumn("frechet_distance", "Fréchet distance", "own, lower", ""),
)
METRICS = {metric.name: metric for metric in (*TABLE_1, *ROTATION, *FIDELITY)}


def metrics_in(document: dict[str, Any]) -> dict[str, MetricColumn]:
    """Ours, and those that plug-ins added to these scores or results."""
    return METRICS | {
        name: MetricColumn(name, name, "own, lower" if added["lower_is_better"] else "own, higher", "")
        for name, added in document.get("added_metrics", {}).items()
    }


FLOW_METRICS = ("motion_smoothness", "dynamic_degree")
CAMERA_METRICS = ("ate", "rpe", "ate_degrees", "rpe_degrees")
PIXEL_METRICS = ("psnr", "ssim")
CONTROL = "control"
SWAPPED = "swapped"
"""The subfolder of a model's videos in which each clip's first frame is given another clip's conditions."""
PERCEPTUAL, FRECHET = FEATURE_METRICS = ("perceptual_distance", "frechet_distance")
QUALITY_METRICS = (*FLOW_METRICS, "aesthetic_quality", "image_quality")
"""They look at a video alone, so the true one need not beat any other."""

# The first frame is given, so it earns nothing.
FEATURE_FRAMES = range(8, CLIP_FRAMES, 8)
CURVE_FRAMES = dict.fromkeys(PIXEL_METRICS, range(1, CLIP_FRAMES)) | dict.fromkeys(
    FEATURE_METRICS, FEATURE_FRAMES
)
