import json

import pytest

from wildworld_assets.captions.summaries import Passage, summarise
from wildworld_assets.llm import Answer, ModelSettings, Reply, Unanswered
from wildworld_assets.llm.prompt import ModelRole, Prompt


class Summariser:
    """Passages name the span that they cover, so a gap or a swap at any level shows."""

    def __init__(self, context=10**9, padding=300):
        self.context, self.padding, self.levels = context, padding, []

    def __call__(self, questions):
        texts = {question.key: question.parts()[0] for question in questions}
        self.levels.append(list(texts.values()))
        return {key: self.answer(text) for key, text in texts.items()}

    def answer(self, text):
        if len(text) > self.context:
            return Unanswered("too_long", "too long")
        spans = [passage["text"].split()[:2] for passage in json.loads(text)]
        assert [start for start, _ in spans[1:]] == [end for _, end in spans[:-1]]
        summary = f"{spans[0][0]} {spans[-1][1]} {'<' * self.padding}"
        return Answer(summary, Reply(summary, 0, 0, 0), cached=False)


def run(ask, limit, **counts):
    samples = {
        name: [Passage(1.5, f"{i} {i + 1} {'x' * 400}") for i in range(n)] for name, n in counts.items()
    }
    return summarise(
        samples, ModelRole(ModelSettings(role="SUMMARY", model="m"), Prompt("1", "{{data}}"), limit), ask
    )


@pytest.mark.parametrize(("limit", "padding"), [(24_000, 100), (1000, 5000)])
def test_half_an_hour_is_summarised_in_order_within_the_limit(limit, padding):
    ask = Summariser(padding=padding)
    summaries = run(ask, limit, long=1201, one=1)
    assert {name: text.split()[:2] for name, text in summaries.items()} == {
        "long": ["0", "1201"],
        "one": ["0", "1"],
    }
    assert max(len(text) for level in ask.levels for text in level) <= limit
    assert sum(passage["seconds"] for passage in json.loads(ask.levels[-1][0])) == 1801.5


def test_a_smaller_context_gets_smaller_groups():
    assert run(Summariser(context=5000), 24_000, long=300)["long"].startswith("0 300 ")


def test_a_context_that_holds_nothing_is_a_failure():
    assert run(Summariser(context=10), 24_000, long=300) == {"long": Unanswered("too_long", "too long")}
