"""What a depth code means, where that is not a multiple of one scale."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from wildworld_assets.slips import ANY_CASE

_Positive = Annotated[float, Field(gt=0)]

NAMED_CURVES = {
    # From a user's loader, ww_clip.py in Enderfga/SolarRenderer. The dataset's authors give no curve.
    "wildworld": {"formula": "rational", "a": 55, "b": 270, "black": 16, "white": 235},
}


class Formula(BaseModel):
    """With `t` running from 0 at the code `black` to 1 at `white`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    formula: Annotated[Literal["linear", "log", "inverse", "rational"], ANY_CASE]
    near: Annotated[float, Field(ge=0)] | None = None
    far: _Positive | None = None
    a: _Positive | None = None
    b: _Positive | None = None
    black: int = 0
    white: int | None = None
    """By default the largest code."""

    @model_validator(mode="after")
    def _has_its_constants(self) -> "Formula":
        needed = ("a", "b") if self.formula == "rational" else ("near", "far")
        if any(getattr(self, name) is None for name in needed) or (
            self.near == 0 and self.formula != "linear"
        ):
            raise ValueError(f"the formula {self.formula} needs {' and '.join(needed)}, both over 0")
        return self

    def depths(self, codes: int) -> NDArray[np.float64]:
        t = (np.arange(codes) - self.black) / max(1, (self.white or codes - 1) - self.black)
        near, far, a, b = (value or 0 for value in (self.near, self.far, self.a, self.b))
        with np.errstate(all="ignore"):
            depths = {
                "linear": lambda: near + t * (far - near),
                "log": lambda: near * (far / near) ** t,
                "inverse": lambda: 1 / (1 / near + t * (1 / far - 1 / near)),
                "rational": lambda: a * 255 * t / (b - 255 * t),
            }[self.formula]()
        return np.where((t >= 0) & (t <= 1) & (depths >= 0) & np.isfinite(depths), depths, np.nan)


def _by_name(curve: Any) -> Any:
    if isinstance(curve, str) and curve.strip().lower() not in NAMED_CURVES:
        raise ValueError(
            f"there is no curve {curve[:40]!r}. Name {', '.join(NAMED_CURVES)}, or give a formula or a list"
        )
    curve = NAMED_CURVES[curve.strip().lower()] if isinstance(curve, str) else curve
    # Here, so that a fault is told once and not for each kind of curve.
    return Formula.model_validate(curve) if isinstance(curve, dict) else curve


Curve = Annotated[Formula | tuple[Annotated[float, Field(ge=0)] | None, ...], BeforeValidator(_by_name)]


def depth_of_each_code(curve: Curve, codes: int) -> NDArray[np.float32]:
    """World units along the view axis, NaN where unknown."""
    if isinstance(curve, Formula):
        return curve.depths(codes).astype(np.float32)
    listed = np.array(curve[:codes], np.float32)
    return np.pad(listed, (0, codes - len(listed)), constant_values=np.nan)
