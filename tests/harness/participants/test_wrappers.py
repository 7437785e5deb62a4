"""The retry, context and enhanced wrappers."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import build_error_response, build_tool_calls
from support.todo_dataset import (
    CREATE,
    FINISH,
    READ,
    format_text_action,
    format_text_response,
    get_tool_results,
    write_todo_dataset,
)
from taugrid import Result, ToolCall, Turn, View
from taugrid.participants.agents import retry as retrying
from taugrid.participants.agents.context import TrimmedHistory, estimate_tokens
from taugrid.participants.registry import find_agent
from taugrid.schema.editions import RULES

KINDS = {"find_user": "read", "get_user_details": "read", "get_order": "read", "cancel": "write"}


@pytest.fixture
def run_with_faults(run_evaluation, models, tmp_path):
    """An episode under these fault rules, and the messages of the model's last request."""

    def run(rules, script, agent="retry", edition="fresh", **settings):
        settings |= {"faults": {"rules": rules, "time_scale": 0}, **models.configure_role("agent", script)}
        episode = run_evaluation(
            write_todo_dataset(tmp_path, edition), agent=agent, user="scripted", **settings
        ).episodes[0]
        return episode, models.requests["agent"][-1]["messages"]

    return run


def get_tool_messages(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


@pytest.mark.parametrize("kind", ["unavailable", "rate_limit"])
def test_unapplied_write_is_repeated_without_the_model(run_with_faults, models, kind):
    episode, seen = run_with_faults([{"kind": kind, "limit": 3}], [build_tool_calls(CREATE), "Done."])
    assert (episode.reward, len(models.requests["agent"])) == (1, 2)
    assert [result.failure for result in get_tool_results(episode)] == [kind] * 3 + [None]
    assert seen[-1] == {
        "role": "tool",
        "content": get_tool_results(episode)[-1].content,
        "tool_call_id": "call_0",
    }
    assert len(get_tool_messages(seen)) == 1


@pytest.mark.parametrize("kind", ["timeout", "disconnect", "lost_reply"])
def test_read_is_repeated_but_an_ambiguous_write_is_not(run_with_faults, kind):
    rules = [{"kind": kind, "tools": [name], "limit": 1} for name in ("get_users", "create_task")]
    episode, seen = run_with_faults(rules, [build_tool_calls(READ), build_tool_calls(CREATE), "Done."])
    assert [entry.tool for entry in episode.ledger] == ["get_users", "get_users", "create_task"]
    read, write = get_tool_messages(seen)
    assert json.loads(read)[0]["user_id"] == "ada"
    assert "may or may not have been made" in write
    assert write.startswith(get_tool_results(episode)[-1].content)
    assert "may or may not" not in get_tool_results(episode)[-1].content


def test_repeats_are_bounded(run_with_faults):
    episode, seen = run_with_faults([{"kind": "unavailable"}], [build_tool_calls(READ), "Sorry."])
    assert (episode.ending, len(episode.ledger)) == ("user_stop", 6)
    assert "failed 6 times" in get_tool_messages(seen)[0]


def test_only_the_failed_calls_of_a_turn_are_repeated(run_with_faults):
    rules = [
        {"kind": "unavailable", "tools": ["get_users"], "limit": 2},
        {"kind": "unavailable", "tools": ["update_task_status"], "limit": 1},
    ]
    episode, seen = run_with_faults(rules, [build_tool_calls(READ, CREATE, FINISH), "Done."])
    calls_made = [READ, CREATE, FINISH, READ, FINISH, READ]
    assert [entry.tool for entry in episode.ledger] == [name for name, _ in calls_made]
    assert [message["tool_call_id"] for message in seen[-3:]] == ["call_0", "call_1", "call_2"]
    assert ["ran after" in content for content in get_tool_messages(seen)] == [True, False, False]
    assert not any(content.startswith("Error") for content in get_tool_messages(seen))


def test_where_only_the_first_call_runs_only_it_is_repeated(run_with_faults):
    episode, _ = run_with_faults(
        [{"kind": "unavailable", "limit": 1}], [build_tool_calls(CREATE, FINISH), "Done."], edition="tau1"
    )
    assert [entry.tool for entry in episode.ledger] == ["create_task"] * 2


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (("create_task", {"title": 7}), "create_task(user_id: string, title: string, description?: string"),
        (("create_task", '{"title": '), "Correct the arguments"),
        (("creat_task", {}), 'Did you mean "create_task"'),
    ],
)
def test_bad_call_gets_advice_and_is_not_repeated(run_with_faults, call, advice):
    episode, seen = run_with_faults([], [build_tool_calls(call), "Sorry."])
    assert len(get_tool_results(episode)) == 1
    assert advice in get_tool_messages(seen)[0]


def test_refusal_is_passed_on_as_it_is(run_with_faults):
    episode, seen = run_with_faults(
        [], [build_tool_calls(("create_task", {"user_id": "bo", "title": "A"})), "Sorry."]
    )
    assert get_tool_results(episode)[0].error
    assert get_tool_messages(seen) == [get_tool_results(episode)[0].content]


def test_wrappers_compose_with_a_text_agent(run_with_faults):
    script = [f"Thought: go\n{format_text_action(*CREATE)}", format_text_response("Done.")]
    episode, seen = run_with_faults([{"kind": "unavailable", "limit": 2}], script, "enhanced+react")
    assert episode.reward == 1
    assert [message["content"] for message in seen[3:]] == [
        script[0],
        f"Tool result: {get_tool_results(episode)[2].content}",
    ]


def test_wait_doubles_is_scaled_and_is_never_below_retry_after(run_evaluation, tmp_path, monkeypatch):
    waits = []

    async def record_sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(retrying, "sleep", record_sleep)
    for kind in (
        {"kind": "unavailable", "limit": 3},
        {"kind": "rate_limit", "limit": 1, "retry_after_ms": 50_000},
    ):
        run_evaluation(
            write_todo_dataset(tmp_path), agent="retry+oracle", faults={"rules": [kind]}, time_scale=0.1
        )
    *backoffs, requests_sent = waits
    assert [0.025 <= wait / 2**number <= 0.05 for number, wait in enumerate(backoffs)] == [True] * 3
    assert requests_sent == pytest.approx(5)


@pytest.mark.parametrize(
    ("given_name", "name"),
    [("retry+llm_agent", "retry"), ("context+retry+act", "enhanced+act"), ("retry+context", "enhanced")],
)
def test_one_combination_has_one_name(given_name, name):
    assert find_agent(given_name)[0] == name


def test_wrapper_keeps_its_agents_label():
    assert find_agent("enhanced+ground-truth")[1].label == "sees the answer"


def test_context_trims_the_request_and_not_the_transcript(run_evaluation, models, tmp_path):
    settings = {
        "agent": "context",
        "context_budget": 500,
        **models.configure_role("agent", [*[build_tool_calls(READ)] * 20, "Done."]),
    }
    run = run_evaluation(write_todo_dataset(tmp_path), user="scripted", **settings)
    assert (run.info.settings["context_budget"], len(get_tool_results(run.episodes[0]))) == (500, 20)
    seen = models.requests["agent"][-1]["messages"]
    assert len(get_tool_messages(seen)) < 8
    assert "secret task" in seen[2]["content"]
    assert "were removed" in str(seen)


@pytest.mark.parametrize(
    ("agent", "max_size", "ending"),
    [
        ("tool-calling", 12, "context_overflow"),
        ("context", 12, "user_stop"),
        ("context", 4, "context_overflow"),
    ],
)
def test_context_recovers_from_an_overflow_if_anything_can_be_cut(run_with_faults, agent, max_size, ending):
    script = iter([*[build_tool_calls(READ)] * 12, "Done."])

    def reply_with_small_context(request):
        too_long = len(request["messages"]) > max_size
        return (
            build_error_response(400, "This is over the maximum context length.")
            if too_long
            else next(script)
        )

    assert run_with_faults([], reply_with_small_context, agent)[0].ending == ending


def build_call_exchange(number, *sizes, tool="get_order", content="x"):
    calls_made = [ToolCall(tool, {}, f"{number}.{item}") for item in range(len(sizes))]
    answers = (
        Result(content * size, tool=tool, call_id=call.id)
        for call, size in zip(calls_made, sizes, strict=True)
    )
    return [Turn(calls=calls_made), *answers]


def build_message_exchange(arguments):
    return [Turn("And then?"), Turn(arguments, side="user")]


OPENING = [
    *build_message_exchange("I want to cancel."),
    *build_message_exchange("I am Ada Okoro."),
    *build_call_exchange("a", 1, tool="find_user", content="ada_1"),
    *build_call_exchange("b", 1, tool="get_user_details", content='{"user_id": "ada_1"' + " " * 900),
]
STEPS = st.lists(
    st.integers(1, 300)
    | st.tuples(
        st.sampled_from(["get_order", "cancel"]), st.lists(st.integers(0, 9000), min_size=1, max_size=3)
    ),
    min_size=1,
    max_size=25,
)


def iterate_trimmed_histories(exchanges, budget):
    view = View("agent", "", [], KINDS, RULES["fresh"])
    history = TrimmedHistory(view)
    for exchange in [OPENING, *exchanges]:
        for message in exchange:
            history.add_message(message)
        history.fit_budget(budget)
        yield (
            history.get_messages(),
            sum(estimate_tokens(view, message) for message in history.get_messages()),
        )


@given(STEPS, st.integers(1500, 6000), st.sampled_from(["x", "é", '"']))
def test_trimmed_history_fits_and_is_still_a_conversation_with_the_same_customer(steps, budget, letter):
    exchanges = [
        build_message_exchange("y" * step)
        if isinstance(step, int)
        else build_call_exchange(number, *step[1], tool=step[0], content=letter)
        for number, step in enumerate(steps)
    ]
    untouched = repr(exchanges)
    for (messages, size), newest in zip(
        iterate_trimmed_histories(exchanges, budget), [OPENING, *exchanges], strict=True
    ):
        assert size <= budget
        called = [call.id for message in messages if isinstance(message, Turn) for call in message.calls]
        assert called == [message.call_id for message in messages if isinstance(message, Result)]
        for first, second in pairwise(messages):
            if isinstance(first, Turn):
                assert isinstance(second, Result) == bool(first.calls)
                assert first.calls or first.side != second.side
        for kept in ("I want to cancel.", "I am Ada Okoro.", '"user_id": "ada_1"'):
            assert kept in repr(messages)
        assert any(message is newest[0] for message in messages)
    assert repr(exchanges) == untouched


def test_most_turns_only_extend_the_history_before_them():
    exchanges = [build_call_exchange(number, 600) for number in range(100)]
    histories = [messages for messages, _ in iterate_trimmed_histories(exchanges, 4000)]
    rewrites = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(histories))
    assert 1 <= rewrites <= 15


def test_write_is_trimmed_after_reads():
    exchanges = [
        build_call_exchange("write", 50, tool="cancel"),
        *(build_call_exchange(number, 600) for number in range(60)),
    ]
    *_, (messages, _) = iterate_trimmed_histories(exchanges, 3000)
    kept = [message.call_id for message in messages if isinstance(message, Result)]
    assert "write.0" in kept
    assert "0.0" not in kept
