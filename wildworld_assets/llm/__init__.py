"""Asking any OpenAI-compatible server, and never paying twice. Nothing here knows what is being asked.

settings = model_settings("JUDGE")
with open_cache(store, scope) as cache:
    results = answer_all(questions, clients.get(settings), cache, parse=read_verdict)
"""

from wildworld_assets.llm.answers import (
    Answer,
    Answers,
    Question,
    ReplyCache,
    answer_all,
    cached_answer,
    open_cache,
    read_cache,
)
from wildworld_assets.llm.client import Clients, ModelClient
from wildworld_assets.llm.responses import Frames, Part, Reply, Unanswered, Usage, evenly_spaced, jpeg
from wildworld_assets.llm.settings import ModelSettings, model_settings

__all__ = [
    "Answer",
    "Answers",
    "Clients",
    "Frames",
    "ModelClient",
    "ModelSettings",
    "Part",
    "Question",
    "Reply",
    "ReplyCache",
    "Unanswered",
    "Usage",
    "answer_all",
    "cached_answer",
    "evenly_spaced",
    "jpeg",
    "model_settings",
    "open_cache",
    "read_cache",
]
