import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from threading import Event

import pytest

from tests.support.model_server import (
    BAD_REPLIES,
    KEY,
    MODEL,
    NO_MAX_TOKENS,
    SERVER_FAULTS,
    Response,
    busy,
    busy_like_gemini,
    error,
    says,
)
from wildworld_assets.errors import UsageError
from wildworld_assets.llm import (
    Clients,
    Frames,
    ModelSettings,
    Question,
    Unanswered,
    Usage,
    answer_all,
    open_cache,
)
from wildworld_assets.storage import LocalStore

FAULTS = BAD_REPLIES | SERVER_FAULTS


def numbered(count):
    return [Question(str(n), lambda n=n: [f"question {n}"]) for n in range(count)]


@pytest.fixture
def ask(server, out):
    def ask(questions=None, *, parse=str, clients=None, scope="scope", stop=None, **changes):
        given = {"role": "JUDGE", "base_url": server.url, "model": MODEL, "api_key": KEY, "backoff_s": 0.001}
        client = (clients or Clients()).get(ModelSettings(**given | changes))
        with open_cache(LocalStore(out), scope) as cache:
            return answer_all(questions or numbered(1), client, cache, parse=parse, stop=stop)

    return ask


def test_replies_that_come_out_of_order_reach_their_own_questions(server, ask):
    server.reply = lambda call: says(call.text, delay_s=0.1 - 0.01 * int(call.text.split()[1]))
    results = ask(numbered(10))
    assert {key: a.value for key, a in results.by_key.items()} == {str(n): f"question {n}" for n in range(10)}
    assert results.usage == Usage(calls=10, input_tokens=1000, output_tokens=100)


def test_a_question_is_paid_for_once_per_model(server, ask):
    server.models = (MODEL, "other")
    ask(numbered(2) * 2)
    assert ask([Question("1", lambda: pytest.fail("its pictures were fetched"))]).by_key["1"].cached
    assert len(server.calls) == 2
    assert ask(model="other").usage.calls == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_retried_then_counted_and_never_cached(server, ask, fault):
    server.script = [FAULTS[fault]] * 5
    failed = ask(attempts=3)
    assert (failed.by_key["0"].kind, failed.usage.calls) == ("failed", 3)
    mended = ask(attempts=3)
    assert mended.by_key["0"].value.startswith("Something happens")
    assert mended.usage.calls == 3


def test_the_callers_parser_can_reject_a_reply(server, ask):
    server.script = [says("perhaps"), says("<think>Is it 0?</think> 1")]
    assert ask(parse=int).by_key["0"].value == 1


def test_a_time_out_is_retried(server, ask):
    server.script = [says("too late", delay_s=3)]
    assert ask(timeout_s=0.5).by_key["0"].value.startswith("Something happens")


def test_a_cut_off_reply_is_given_more_room(server, ask):
    server.script = [BAD_REPLIES["all thinking"]] * 2
    ask(max_tokens=100)
    assert [call.body["max_tokens"] for call in server.calls] == [100, 200, 400]


@pytest.mark.parametrize("stated", [busy, busy_like_gemini, lambda s: busy(formatdate(time.time() + s + 1))])
def test_a_stated_delay_holds_back_every_call(server, ask, stated):
    server.reply = lambda call: stated(0.3) if len(server.calls) == 1 else "fine"
    assert ask(numbered(2), concurrency=1).usage.calls == 3
    assert server.calls[1].at_s - server.calls[0].at_s >= 0.3


def test_a_delay_of_hours_is_not_sat_out(server, ask):
    server.script = [busy(7200)]
    assert "asks to wait 2 h 0 min" in ask().by_key["0"].reason


def test_being_turned_away_while_others_are_served_is_no_failure(server, ask):
    server.reply = lambda call: error(429) if call.text == "question 0" and len(server.calls) < 30 else "fine"
    results = ask(numbered(40), concurrency=1, attempts=2, backoff_s=0.05)
    assert results.by_key["0"].value == "fine"


def test_concurrency_is_bounded_over_all_threads(server, ask):
    server.delay_s, clients = 0.1, Clients()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda scope: ask(numbered(6), clients=clients, scope=scope, concurrency=4), "abc"))
    assert (server.most_in_flight, clients.usage.calls) == (4, 18)


def test_the_rate_limit_spaces_calls(ask):
    ask(numbered(1))
    started = time.monotonic()
    ask(numbered(6), requests_per_minute=600)
    assert time.monotonic() - started >= 0.4


def test_pictures_are_fetched_only_a_little_ahead_of_the_calls(server, ask):
    server.delay_s, ahead = 0.01, []
    ask(
        [Question(str(n), lambda n=n: ahead.append(n - len(server.calls)) or ["q"]) for n in range(20)],
        concurrency=2,
    )
    assert 1 <= max(ahead) <= 4


def test_an_overflow_thins_each_group_of_frames(server, ask):
    server.max_images = 5
    groups = [Frames([bytes([start + n]) for n in range(8)]) for start in (0, 10)]
    answer = ask([Question("0", lambda: groups)], attempts=1).by_key["0"]
    assert [len(call.jpegs) for call in server.calls] == [16, 8, 4]
    assert (b"".join(server.calls[-1].jpegs), answer.reply.images) == (bytes([3, 7, 13, 17]), 4)


@pytest.mark.parametrize(
    "response",
    [
        error(400, "The decoder prompt (length 2136) is longer than the maximum model length of 2048."),
        error(400, "The input token count (134123) exceeds the maximum number of tokens allowed (131072)."),
        Response(413, b""),
        error(400, "'max_tokens' or 'max_completion_tokens' is too large: 2048. The context length is 1024."),
        error(
            429, "Request too large for m on tokens per min (TPM): Limit 30000.", **{"Retry-After": "7200"}
        ),
    ],
)
def test_an_overflow_with_no_frame_to_spare_is_named(server, ask, response):
    server.reply = lambda call: response
    assert (ask().by_key["0"].kind, len(server.calls)) == ("too_long", 1)


def test_another_bad_request_is_not_repeated(server, ask):
    server.script = [error(400, "The picture is odd.")]
    assert ask().by_key["0"] == Unanswered("failed", 'the server answered 400 ("The picture is odd.")')


@pytest.mark.parametrize(
    ("changes", "script", "variable"),
    [
        ({"api_key": "secret-typo"}, [], "API_KEY"),
        ({}, [error(400, "API key not valid. Please pass a valid API key.")], "API_KEY"),
        ({"model": "typo"}, [], "MODEL"),
    ],
)
def test_a_wrong_key_or_model_stops_at_once(server, ask, changes, script, variable):
    server.script = list(script)
    with pytest.raises(UsageError, match=f"Check WILDWORLD_JUDGE_{variable}") as raised:
        ask(numbered(50), concurrency=1, **changes)
    assert len(server.calls) == 1
    assert "secret-typo" not in str(raised.value)


def test_a_reasoning_model_gets_its_limit_under_the_name_that_it_takes(server, ask):
    server.limit_name = "max_completion_tokens"
    results = ask(numbered(20), attempts=1, concurrency=4, max_tokens=100)
    assert not any(isinstance(result, Unanswered) for result in results.by_key.values())
    assert sum(call.body.get("max_completion_tokens") == 100 for call in server.calls) == 20
    assert len(server.calls) <= 24


@pytest.mark.parametrize(
    "refusal",
    [
        lambda call: error(400, f"Unsupported value in request req_{call.at_s}."),
        lambda call: error(429, "Request too large for m on tokens per min (TPM)."),
        lambda call: NO_MAX_TOKENS,
        lambda call: BAD_REPLIES["refusal field"],
    ],
)
def test_the_same_refusal_of_every_call_stops(server, ask, refusal):
    server.reply, server.limit_name = refusal, "max_completion_tokens"
    with pytest.raises(UsageError, match="refuses every request"):
        ask([Question(str(n), lambda: [Frames([b"1"])]) for n in range(60)], concurrency=4, attempts=1)
    assert len(server.calls) <= 16


def test_quick_refusals_of_most_calls_do_not_stop_a_slow_reply(server, ask):
    server.reply = lambda call: says("fine", delay_s=0.5) if call.text == "question 0" else error(400)
    results = ask(numbered(30), concurrency=4)
    assert (results.by_key["0"].value, len(server.calls)) == ("fine", 30)


def test_a_model_that_has_answered_may_decline_many_scenes_run_after_run(server, ask):
    declined = error(400, "The prompt triggered the content management policy.")
    server.reply = lambda call: "fine" if call.text == "question 0" else declined
    assert [ask(numbered(70), concurrency=2).usage.calls for _ in range(2)] == [70, 69]


def test_credentials_for_another_service_are_not_sent(server, ask, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    with pytest.raises(UsageError):
        ask(api_key="")
    assert "private" not in str(server.calls[0].headers)


def test_a_failing_server_is_given_up_on(server, ask):
    server.reply = lambda call: error(503)
    results = ask(numbered(200), attempts=2, concurrency=2)
    assert len(server.calls) < 50
    assert "is not serving" in results.by_key["199"].reason


def test_an_unreachable_server_is_given_up_on(ask):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        results = ask(
            numbered(50), base_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}", concurrency=1
        )
    assert "cannot be reached" in results.by_key["49"].reason
    assert results.usage.calls <= 10


def test_the_budget_counts_retries_and_is_never_passed(server, ask):
    server.script = [error(500)]
    results = ask(numbered(40), clients=Clients(max_calls=7))
    unsent = [result for result in results.by_key.values() if isinstance(result, Unanswered)]
    assert len(server.calls) == 7
    assert unsent == [Unanswered("not_sent", "the budget of 7 calls is spent")] * 34


def test_a_stop_cuts_a_pause_short_and_keeps_what_was_paid_for(server, ask):
    stop = Event()
    server.script = [says("first")]
    server.reply = lambda call: stop.set() or busy(500)
    results = ask(numbered(5), concurrency=1, stop=stop)
    assert sum(isinstance(result, Unanswered) for result in results.by_key.values()) == 4
    server.reply = lambda call: "later"
    assert ask(numbered(5)).usage.calls == 4
