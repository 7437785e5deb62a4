"""Turns, limits and endings in each edition."""

import asyncio

import pytest

from support.models import build_tool_calls
from support.shop_runs import CANCEL, LOOK_UP, STOP, build_shop_task
from taugrid import Result

TRANSFER = ("transfer_to_human_agents", {"summary": "Help."})
MISSING_ORDER = ("get_order_details", {"order_id": "#nowhere"})


def get_tool_results(result):
    return [message for message in result.transcript if isinstance(message, Result)]


@pytest.mark.parametrize("transport", ["http", "mcp"])
def test_correct_write_passes_and_is_in_the_ledger(episode, transport):
    result = episode([build_tool_calls(LOOK_UP), build_tool_calls(CANCEL), "Done."], transport=transport)
    assert (result.ending, result.reward, result.verified) == ("user_stop", 1, 1)
    assert [(entry.tool, entry.committed) for entry in result.ledger] == [
        (LOOK_UP[0], False),
        (CANCEL[0], True),
    ]


def test_wrong_write_fails_and_shows_the_field(episode):
    result = episode([build_tool_calls((CANCEL[0], CANCEL[1] | {"reason": "ordered by mistake"})), "Done."])
    assert result.reward == 0
    assert [
        (difference.id, difference.field, difference.expected, difference.actual)
        for difference in result.differences
    ] == [("#pending", "cancel_reason", "no longer needed", "ordered by mistake")]


def test_user_never_sees_the_agents_calls_or_the_text_beside_them(episode, models):
    episode([build_tool_calls(CANCEL, content="An aside."), "Done."])
    received_texts = [message["content"] for message in models.requests["user"][-1]["messages"][2:]]
    assert received_texts == ["Cancel my order.", "Done."]


@pytest.mark.parametrize(("edition", "roles"), [("tau1", ["user"]), ("tau2", ["assistant", "user"])])
def test_only_tau1_hides_the_greeting_from_the_agent(episode, models, edition, roles):
    episode(["Done."], edition=edition)
    assert [message["role"] for message in models.requests["agent"][0]["messages"][1:]] == roles


@pytest.mark.parametrize(("edition", "call_count"), [("tau1", 1), ("tau2", 3)])
def test_tau1_runs_only_the_first_call_and_tau2_runs_all(episode, models, edition, call_count):
    result = episode([build_tool_calls(MISSING_ORDER, LOOK_UP, CANCEL), "Done."], edition=edition)
    assert (
        len(result.ledger)
        == len(models.requests["agent"][1]["messages"][-1 - call_count]["tool_calls"])
        == call_count
    )


@pytest.mark.parametrize(("edition", "ending"), [("tau1", "transferred"), ("tau2", "user_stop")])
def test_transfer_ends_the_episode_in_tau1_only(episode, edition, ending):
    result = episode([build_tool_calls(CANCEL), build_tool_calls(TRANSFER), "Done."], edition=edition)
    assert (result.ending, result.reward) == (ending, 1)


@pytest.mark.parametrize(("edition", "turns"), [("tau1", 2), ("tau2", 1)])
def test_only_tau2_stops_at_the_transfer_marker(episode, models, edition, turns):
    episode(["Go on."], ["Hello.", "###TRANSFER###", STOP], edition=edition)
    assert len(models.requests["agent"]) == turns


# The user opens, the agent calls, the tool returns, the agent replies and the user stops: 5 steps, of which
# two are the agent's.
@pytest.mark.parametrize(
    ("edition", "max_steps", "ending"),
    [
        ("tau2", 6, "user_stop"),
        ("tau2", 5, "max_steps"),
        ("fresh", 5, "user_stop"),
        ("fresh", 4, "max_steps"),
        ("tau1", 2, "user_stop"),
        ("tau1", 1, "max_steps"),
    ],
)
def test_step_count_depends_on_the_edition(episode, edition, max_steps, ending):
    result = episode([build_tool_calls(CANCEL), "Done."], edition=edition, max_steps=max_steps)
    assert (result.ending, result.reward) == (ending, ending == "user_stop")
    assert not result.differences


def test_tau1_allows_thirty_turns_and_any_number_of_errors(episode):
    result = episode([build_tool_calls(MISSING_ORDER)], edition="tau1")
    assert (result.ending, len(result.ledger)) == ("max_steps", 30)


@pytest.mark.parametrize(
    "call",
    [
        MISSING_ORDER,
        ("no_such_tool", {}),
        ("../ odd\n", {}),
        (LOOK_UP[0], {"order_id": 7}),
        (LOOK_UP[0], '{"order'),
    ],
)
@pytest.mark.parametrize("transport", ["http", "mcp"])
def test_invalid_call_counts_toward_max_errors(episode, call, transport):
    result = episode([build_tool_calls(call)], max_errors=3, transport=transport)
    assert (result.ending, result.reward) == ("too_many_errors", 0)
    assert [result.content.startswith("Error") and result.error for result in get_tool_results(result)] == [
        True
    ] * 3


def test_faulted_call_counts_only_toward_max_faults(episode):
    faults = {"rules": [{"kind": "unavailable"}]}
    result = episode([build_tool_calls(LOOK_UP)], faults=faults, max_steps=4, max_errors=2, max_faults=9)
    assert (result.ending, result.reward, len(result.ledger)) == ("too_many_faults", 0, 9)


def test_episode_past_its_timeout_scores_zero(episode):
    async def reply_slowly(_):
        await asyncio.sleep(0.05)
        return build_tool_calls(LOOK_UP)

    result = episode(reply_slowly, timeout=0.04)
    assert (result.ending, result.reward) == ("timeout", 0)


def test_protocol_can_forbid_text_beside_a_call(episode):
    result = episode(
        [build_tool_calls(CANCEL, content="One moment."), "Done."], enforce_communication_protocol=True
    )
    assert (result.ending, result.reward, result.ledger) == ("agent_error", 0, [])


@pytest.mark.parametrize(("edition", "reward"), [("tau2", 1), ("tau1", 0), ("fresh", 0)])
def test_text_beside_a_call_states_a_fact_in_tau2_only(episode, edition, reward):
    replies = [build_tool_calls(CANCEL, content="You get 20.4 back."), "Done."]
    assert (
        episode(replies, edition=edition, given=build_shop_task(CANCEL, communicate_info=["20.4"])).reward
        == reward
    )


def test_trials_carry_the_seeds_that_tau2_draws(run_evaluation, models):
    run_evaluation(
        num_tasks=1,
        num_trials=2,
        max_concurrency=1,
        **models.configure_role("agent", ["Hi."]),
        user="scripted",
    )
    assert [request["seed"] for request in models.requests["agent"]] == [626729, 373753]
