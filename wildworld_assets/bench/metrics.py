"""The metrics, their columns in the paper's Table 1, and the names of what measures them."""

from dataclasses import dataclass
from typing import Any, Literal

TRUE_VIDEO, FROZEN_FRAME = "true_video", "frozen_frame"
REFERENCES = (TRUE_VIDEO, FROZEN_FRAME)

FLOW_BACKEND = "OpenCV DIS flow"
POSE_BACKEND = "OpenCV odometry"
TRACK_BACKEND = "OpenCV tracker"
VBENCH, VIPE = "VBench", "ViPE"


@dataclass(frozen=True)
class Metric:
    name: str
    heading: str
    unit: Literal["percent", "world units", "degrees", "own, higher", "own, lower"]
    paper_tool: str

    @property
    def lower_is_better(self) -> bool:
        return self.unit not in ("percent", "own, higher")

    def is_paper_tool(self, backend: str) -> bool:
        """Servers dress a model's name up, as in `models/gemini-3-flash-preview`."""
        wanted, given = (name.lower().replace(" ", "-") for name in (self.paper_tool, backend))
        return wanted in given if self.name == "action_following" else wanted == given

    def text(self, value: float, *, signed: bool = False) -> str:
        digits = 2 if self.unit in ("percent", "degrees") else 3
        return f"{value:{'+' if signed else ''}z.{digits}f}"


TABLE_1 = (
    Metric("motion_smoothness", "MS", "percent", VBENCH),
    Metric("dynamic_degree", "DD", "percent", VBENCH),
    Metric("aesthetic_quality", "AQ", "percent", VBENCH),
    Metric("image_quality", "IQ", "percent", VBENCH),
    Metric("ate", "ATE", "world units", VIPE),
    Metric("rpe", "RPE", "world units", VIPE),
    Metric("action_following", "Action Following", "percent", "Gemini 3 Flash"),
    Metric("state_alignment", "State Alignment", "percent", "TAPNext"),
)
ROTATION = (Metric("ate_degrees", "ATE°", "degrees", VIPE), Metric("rpe_degrees", "RPE°", "degrees", VIPE))
METRICS = {metric.name: metric for metric in (*TABLE_1, *ROTATION)}


def metrics_in(document: dict[str, Any]) -> dict[str, Metric]:
    """Ours, and those that plug-ins added to these scores or results."""
    return METRICS | {
        name: Metric(name, name, "own, lower" if added["lower_is_better"] else "own, higher", "")
        for name, added in document.get("added_metrics", {}).items()
    }


FLOW_METRICS = ("motion_smoothness", "dynamic_degree")
CAMERA_METRICS = ("ate", "rpe", "ate_degrees", "rpe_degrees")
