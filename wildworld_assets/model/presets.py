"""The methods, and the settings that a preset chooses."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.errors import UsageError
from wildworld_assets.video.encoding import Size
from wildworld_assets.wording import did_you_mean, invalid_keys, listed

Method = Literal["baseline", "camctrl", "skelctrl", "statectrl"]
METHODS: tuple[Method, ...] = get_args(Method)
CONDITIONS: dict[Method, tuple[str, ...]] = {
    "baseline": (),
    "camctrl": ("camera",),
    "skelctrl": ("skeleton",),
    "statectrl": ("camera", "state"),
}
"""What each is given beside the first frame and the prompt."""

PATCH = 2
"""Latent cells along a token's side."""

_Share = Annotated[float, Field(ge=0, le=1)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_WAN = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
_FUN_CAMERA = "alibaba-pai/Wan2.2-Fun-5B-Control-Camera"


class Settings(BaseModel, frozen=True, extra="forbid"):
    """The defaults are the `paper` preset. docs/models.md says what each is."""

    height: PositiveInt = 544
    width: PositiveInt = 960
    layers: PositiveInt = 30
    heads: PositiveInt = 24
    head_width: Annotated[int, Field(ge=6, multiple_of=2)] = 128
    feed_forward_width: PositiveInt = 14_336
    text_width: PositiveInt = 4096
    text_tokens: PositiveInt = 512
    rays_per_latent: PositiveInt = 16
    state_width: Annotated[int, Field(gt=0, multiple_of=4)] = 512
    state_layers: PositiveInt = 4
    state_extras: str = ""

    codec: Literal["wan", "cosine"] = "wan"
    codec_weights: str = _WAN
    latent_channels: PositiveInt = 48
    frames_per_latent: PositiveInt = 4
    pixels_per_latent: PositiveInt = 16

    weights: str = _WAN
    layout: Literal["ti2v", "fun"] = "fun"

    steps: PositiveInt = 250_000
    batch: PositiveInt = 1
    stride: NonNegativeInt = 0
    loader_workers: NonNegativeInt = 2
    learning_rate: _Positive = 1e-5
    weight_decay: _Weight = 0
    decay_share: _Share = 0
    lora_rank: NonNegativeInt = 0
    gradient_checkpointing: bool = True
    precision: Literal["float32", "bfloat16"] = "bfloat16"
    noise_shift: _Positive = 5
    prompt_dropout: _Share = 0.1
    id_dropout: _Share = 0.05
    decoder_weight: _Weight = 0.1
    predictor_weight: _Weight = 0.1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    save_every: PositiveInt = 1000

    sampling_steps: PositiveInt = 50
    guidance: _Positive = 6

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        token_pixels, block = (
            PATCH * self.pixels_per_latent,
            self.frames_per_latent * self.pixels_per_latent**2,
        )
        faults = {
            f"height and width must be multiples of {token_pixels}": any(s % token_pixels for s in self.size),
            f"frames_per_latent must divide {CLIP_FRAMES - 1}": (CLIP_FRAMES - 1) % self.frames_per_latent,
            f"the cosine codec has at most {3 * block} latent_channels": self.codec == "cosine"
            and self.latent_channels > 3 * block,
            "LoRA adapts starting weights, and none are named": self.lora_rank and not self.weights,
        }
        if fault := next((fault for fault, is_so in faults.items() if is_so), None):
            raise ValueError(fault)
        return self

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def asked_fields(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, self.state_extras.split(","))))

    @property
    def latent_frames(self) -> int:
        return 1 + (CLIP_FRAMES - 1) // self.frames_per_latent

    @property
    def token_width(self) -> int:
        return self.heads * self.head_width

    def grid(self, cells_per_latent: int = 1) -> Size:
        height, width = (side // self.pixels_per_latent * cells_per_latent for side in self.size)
        return height, width


_PAPER: dict[Method, dict[str, Any]] = {
    "baseline": {"layout": "ti2v"},
    "camctrl": {"weights": _FUN_CAMERA},
    "skelctrl": {"weights": "alibaba-pai/Wan2.2-Fun-5B-Control"},
    "statectrl": {"weights": _FUN_CAMERA},
}
_FROM_NOTHING: dict[str, Any] = {
    "weights": "",
    "codec": "cosine",
    "codec_weights": "",
    "pixels_per_latent": 8,
    "text_width": 64,
    "text_tokens": 1,
    "guidance": 1,
    "stride": 8,
    "weight_decay": 0.05,
    "decay_share": 0.5,
}
_GPU = _FROM_NOTHING | {
    "height": 176,
    "width": 320,
    "latent_channels": 48,
    "rays_per_latent": 2,
    "layers": 12,
    "heads": 12,
    "head_width": 64,
    "feed_forward_width": 3072,
    "state_width": 256,
    "state_layers": 2,
    "steps": 30_000,
    "batch": 4,
    "learning_rate": 3e-4,
    "sampling_steps": 30,
}
_CPU = _FROM_NOTHING | {
    "height": 64,
    "width": 112,
    "latent_channels": 20,
    "rays_per_latent": 1,
    "layers": 4,
    "heads": 2,
    "head_width": 64,
    "feed_forward_width": 256,
    "state_width": 64,
    "state_layers": 1,
    "steps": 4000,
    "batch": 2,
    "learning_rate": 2e-3,
    "sampling_steps": 10,
    "save_every": 500,
    "loader_workers": 0,
    "gradient_checkpointing": False,
    "precision": "float32",
}
PRESETS: dict[str, dict[Method, dict[str, Any]]] = {
    "cpu": dict.fromkeys(METHODS, _CPU),
    "gpu": dict.fromkeys(METHODS, _GPU),
    "paper": _PAPER,
}
"""They differ in size, codec and schedule. The network and its objective are the same."""


def method_named(name: str) -> Method:
    """The method of that name, in any case. Raises UsageError if there is none."""
    for method in METHODS:
        if method == name.lower():
            return method
    if name.lower() == "statectrl-ar":
        raise UsageError(
            "StateCtrl-AR is statectrl's checkpoint: train that, and generate with --autoregressive."
        )
    raise UsageError(f"there is no method {name}{did_you_mean(name, METHODS)}. There are {listed(METHODS)}.")


def settings_for(method: Method, preset: str, changes: Sequence[str] = ()) -> Settings:
    """`changes` are KEY=VALUE, and a later one wins."""
    if preset not in PRESETS:
        raise UsageError(
            f"there is no preset {preset}{did_you_mean(preset, PRESETS)}. There are {listed(list(PRESETS))}."
        )
    if malformed := [change for change in changes if "=" not in change]:
        raise UsageError(f"{malformed[0]!r} must have the form KEY=VALUE.")
    changed = {key.strip(): value.strip() for key, value in (change.split("=", 1) for change in changes)}
    try:
        return Settings(**PRESETS[preset][method] | changed)
    except ValidationError as error:
        raise UsageError(f"{invalid_keys(error, Settings.model_fields)}.") from error
