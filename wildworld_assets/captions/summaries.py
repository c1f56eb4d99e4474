"""Summarising captions in levels, so that no request is over a size limit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from wildworld_assets.hashing import digest
from wildworld_assets.llm import Answer, Question, Unanswered
from wildworld_assets.llm.prompt import ModelRole, quoted

Ask = Callable[[list[Question]], Mapping[str, Answer[str] | Unanswered]]

_SMALLEST_LIMIT_CHARACTERS = 400


@dataclass(frozen=True)
class Passage:
    """A segment's caption, or the summary of several passages."""

    seconds: float
    text: str

    def line(self, max_characters: int) -> str:
        text = self.text
        while len(line := quoted({"seconds": round(self.seconds, 1), "text": text})) > max_characters:
            text = text[: len(text) * 9 // 10]
        return line


@dataclass(frozen=True)
class _PassageGroup:
    passages: list[Passage]
    data: str


def _groups(passages: Sequence[Passage], limit: int) -> list[_PassageGroup]:
    """No passage may take over half of the limit, so each level is shorter than the last."""
    lines = [passage.line(limit // 2 - 4) for passage in passages]
    starts, size = [0], 2
    for index, line in enumerate(lines):
        if size + len(line) + 2 > limit:
            starts.append(index)
            size = 2
        size += len(line) + 2
    spans = map(slice, starts, [*starts[1:], len(lines)])
    return [_PassageGroup(list(passages[span]), "[\n" + ",\n".join(lines[span]) + "\n]") for span in spans]


class _Summary:
    """One sample's way up the levels."""

    def __init__(self, passages: Sequence[Passage], model_role: ModelRole) -> None:
        self.result: str | Unanswered | None = None
        self._prompt, self._limit = model_role.prompt, model_role.limit
        self._groups = _groups(passages, self._limit)

    def _question(self, group: _PassageGroup) -> Question | None:
        """A passage that is left over goes up a level as it is."""
        if len(group.passages) == 1 and len(self._groups) > 1:
            return None
        return Question(digest([self._prompt.version, group.data]), lambda: [self._prompt.filled(group.data)])

    def questions(self) -> list[Question]:
        return [question for question in map(self._question, self._groups) if question]

    def go_up(self, answers: Mapping[str, Answer[str] | Unanswered]) -> None:
        passages = []
        for group in self._groups:
            answer = answers[question.key] if (question := self._question(group)) else None
            if isinstance(answer, Answer):
                passages.append(Passage(sum(passage.seconds for passage in group.passages), answer.value))
                if len(self._groups) == 1:
                    self.result = answer.value
                continue
            passages += group.passages
            if answer and answer.kind == "too_long" and len(group.data) >= 2 * _SMALLEST_LIMIT_CHARACTERS:
                self._limit = min(self._limit, len(group.data) // 2)
            elif answer:
                self.result = answer
        self._groups = _groups(passages, self._limit)


def summarise(
    samples: Mapping[str, Sequence[Passage]], model_role: ModelRole, ask: Ask
) -> dict[str, str | Unanswered]:
    """Each sample's summary, or why it has none. `ask` answers a list of questions, by key.

    All samples go up a level together, which keeps the server busy.
    """
    summaries = {sample_id: _Summary(passages, model_role) for sample_id, passages in samples.items()}
    while going := [summary for summary in summaries.values() if summary.result is None]:
        answers = ask([question for summary in going for question in summary.questions()])
        for summary in going:
            summary.go_up(answers)
    return {sample_id: summary.result for sample_id, summary in summaries.items() if summary.result}
