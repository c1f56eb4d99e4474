"""What is sent to a model, and what comes back."""

import base64
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

_JPEG_QUALITY = 90


@dataclass(frozen=True)
class Frames:
    """JPEG pictures in order. If a request is too big, each such group is thinned by itself."""

    pictures: Sequence[bytes]


Part = str | Frames


@dataclass(frozen=True)
class Reply:
    text: str
    images: int
    """How many the model was shown."""
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Unanswered:
    kind: Literal["failed", "too_long", "not_sent"]
    reason: str
    lasting: bool = field(default=False, compare=False)
    """The server answered, and would answer the same again."""


@dataclass(frozen=True)
class Usage:
    """What was spent, on tries that failed too."""

    calls: int = 0
    images: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items: the middle one of each equal stretch."""
    count = min(count, len(items))
    return [items[(2 * place + 1) * len(items) // (2 * count)] for place in range(count)]


def scaled_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    scale = min(1, short_side / min(width, height))
    return round(width * scale), round(height * scale)


def jpeg(rgb: NDArray[Any], *, short_side: int = 480) -> bytes:
    """A smaller picture is not enlarged, which would cost tokens and show nothing more."""
    size = scaled_size(rgb.shape[1], rgb.shape[0], short_side)
    picture = cv2.cvtColor(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return np.asarray(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]).tobytes()


def count_images(parts: Sequence[Part]) -> int:
    return sum(len(part.pictures) for part in parts if isinstance(part, Frames))


def with_half_the_frames(parts: Sequence[Part]) -> list[Part]:
    return [
        part if isinstance(part, str) else Frames(spread(part.pictures, (len(part.pictures) + 1) // 2))
        for part in parts
    ]


def _image(picture: bytes) -> dict[str, Any]:
    url = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def request_body(
    parts: Sequence[Part], *, model: str, token_limit: dict[str, int], schema: dict[str, Any] | None
) -> dict[str, Any]:
    """Only fields that every server knows: some answer 400 to any other."""
    content: list[dict[str, Any]] = []
    for part in parts:
        content += [{"type": "text", "text": part}] if isinstance(part, str) else map(_image, part.pictures)
    body = {"model": model, "messages": [{"role": "user", "content": content}], **token_limit}
    if schema:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return body
