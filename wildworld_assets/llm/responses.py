"""What is sent to a model, and reading what comes back."""

import base64
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, Literal, TypeVar

import cv2
import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

T = TypeVar("T")
_JPEG_QUALITY = 90
_QUOTED_CHARACTERS = 300
_THINKING = re.compile(r"\A.*</(think|thought)>", re.DOTALL)
_REFUSAL = re.compile(
    r"\W*(I('m| am) sorry|Sorry\b|I apologi[sz]e|As an AI\b|(Unfortunately, )?"
    r"I( can ?not| can't| won't|('m| am) (unable|not able) to) "
    r"(help|assist|comply|provide|describe|fulfil|process|view|analy[sz]e|do that))",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context.(length|size|window)|model.len|too (many|long|large)|at most \d+ image|limit.mm.per.prompt"
    r"|token count.*exceeds|payload size",
    re.IGNORECASE,
)
# OpenAI's 429 for one request that is over a whole minute's tokens. No wait helps.
_OVER_THE_RATE_LIMIT = re.compile(r"request too large", re.IGNORECASE)
_NO_MAX_TOKENS = re.compile(
    r"\bmax_tokens\W+is (not supported|unsupported|deprecated)|use\W+max_completion_tokens"
    r"|(unsupported|unknown|unrecognized) (parameter|field|request argument)[\w ]*\W+max_tokens\b",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content.(filter|policy|management)|usage.polic|safety.system", re.IGNORECASE)
# Gemini answers 400, not 401, to a wrong key.
_WRONG_KEY = re.compile(r"api.key", re.IGNORECASE)
_WRONG_MODEL = re.compile(
    r"model\b.{0,120}(not found|not exist)|(invalid|unknown|unexpected) model|not a (valid|multimodal) model"
    r"|pinned to|at most 0 image|not support (image|vision)|image input is not supported",
    re.IGNORECASE,
)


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


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items: the middle one of each equal stretch."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def scaled_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    """The width and height, shrunk so that the shorter is at most `short_side`."""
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
    """The same request with half of each series of frames, evenly spaced."""
    return [
        part if isinstance(part, str) else Frames(evenly_spaced(part.pictures, (len(part.pictures) + 1) // 2))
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


class CallFault(Enum):
    UNUSABLE = auto()
    CUT_OFF = auto()
    BUSY = auto()
    SERVER = auto()
    UNREACHABLE = auto()
    TOO_LONG = auto()
    REJECTED = auto()
    FILTERED = auto()
    NO_MAX_TOKENS = auto()
    WRONG_KEY = auto()
    WRONG_MODEL = auto()


class CallError(Exception):
    def __init__(self, fault: CallFault, reason: str, delay_s: float | None = None) -> None:
        super().__init__(reason)
        self.fault, self.delay_s = fault, delay_s


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None


class _Tokens(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(default_factory=list)
    usage: _Tokens | None = None

    @classmethod
    def read(cls, body: bytes) -> "Completion":
        try:
            return cls.model_validate_json(body)
        except ValidationError:
            raise CallError(CallFault.SERVER, "the response is not a chat completion") from None

    @property
    def tokens(self) -> tuple[int, int]:
        """Input and output. Thinking is billed as output, and may show only in the total."""
        usage = self.usage or _Tokens()
        sent = usage.prompt_tokens or 0
        return sent, max(usage.completion_tokens or 0, (usage.total_tokens or 0) - sent)

    def usable_text(self) -> str:
        choice = self.choices[0] if self.choices else _Choice()
        message, ending = choice.message or _Message(), (choice.finish_reason or "").lower()
        text = _THINKING.sub("", message.content or "").strip()
        if (
            message.refusal
            or ending.startswith("content_filter")
            or _REFUSAL.match(text.replace("\u2019", "'"))
        ):
            raise CallError(CallFault.UNUSABLE, "the model refused")
        if text and not any(map(str.isalnum, text)):
            raise CallError(CallFault.UNUSABLE, "the reply is junk")
        if ending == "length":
            raise CallError(CallFault.CUT_OFF, "the reply was cut off")
        if ending in ("abort", "error"):
            raise CallError(CallFault.SERVER, "the server broke off the reply")
        if not text:
            raise CallError(CallFault.UNUSABLE, "the reply is empty")
        return text


def _error_object(body: str) -> dict[str, Any]:
    try:
        found = orjson.loads(body)
    except orjson.JSONDecodeError:
        return {}
    found = found[0] if isinstance(found, list) and found else found
    found = found.get("error", found) if isinstance(found, dict) else found
    return found if isinstance(found, dict) else {"message": found}


def _stated_delay_s(headers: Mapping[str, str], body: str) -> float | None:
    """From Retry-After, as seconds or a date, or from Gemini's `retryDelay`."""
    header = headers.get("retry-after", "").strip()
    if found := re.fullmatch(r"(\d+\.?\d*)", header) or re.search(r'"retryDelay":\s*"(\d+\.?\d*)s"', body):
        return float(found[1])
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


def _fault(status: int, body: str) -> CallFault:
    if status in (401, 402, 403) or "insufficient_quota" in body:
        return CallFault.WRONG_KEY
    if status == 429:
        return CallFault.TOO_LONG if _OVER_THE_RATE_LIMIT.search(body) else CallFault.BUSY
    if _NO_MAX_TOKENS.search(body):
        return CallFault.NO_MAX_TOKENS
    if status in (404, 405) or _WRONG_MODEL.search(body):
        return CallFault.WRONG_MODEL
    if status >= 500 or status in (408, 409):
        return CallFault.SERVER
    if status == 413 or _TOO_LONG.search(body):
        return CallFault.TOO_LONG
    if _FILTERED.search(body):
        return CallFault.FILTERED
    return CallFault.WRONG_KEY if _WRONG_KEY.search(body) else CallFault.REJECTED


def status_error(status: int, headers: Mapping[str, str], body: str) -> CallError:
    """What kind of failure a server's error response is, and its reason in words."""
    error = _error_object(body)
    said = " ".join(str(error.get("message") or error.get("detail") or body).split())[:_QUOTED_CHARACTERS]
    reason = f"the server answered {status}" + (f' ("{said}")' if said else "")
    fault = _fault(status, body)
    return CallError(fault, reason, None if fault is CallFault.TOO_LONG else _stated_delay_s(headers, body))
