"""The react, verify and reflection users."""

import pytest

from support.models import build_tool_calls
from support.todo_dataset import EDITIONS, STOP, get_tool_results, get_turns, write_todo_dataset


@pytest.fixture
def run_conversation(run_evaluation, models, tmp_path):
    def run(user, replies, edition="fresh"):
        roles = models.configure_role("agent", ["How so?"]) | models.configure_role("user", replies)
        return run_evaluation(write_todo_dataset(tmp_path, edition), user=user, **roles).episodes[0]

    return run


def get_user_texts(episode):
    return [turn.text for turn in get_turns(episode, "user")]


@pytest.mark.parametrize("edition", EDITIONS)
def test_reacts_thought_is_kept_from_the_agent_and_cannot_end_the_episode(run_conversation, models, edition):
    first = f"Thought:\nToo early for {STOP}.\n\nUser Response:\nI need help."
    episode = run_conversation("react", [first, f"Thought:\nToo early no more.\n{STOP}"], edition)
    assert (episode.ending, get_user_texts(episode)) == ("user_stop", ["I need help.", STOP])
    assert get_turns(episode, "user")[0].reasoning == f"Too early for {STOP}."
    assert "Too early" not in str(models.requests["agent"])
    prompt, _, user_results, _ = models.requests["user"][1]["messages"]
    assert "User Response:" in prompt["content"]
    assert "secret task" in prompt["content"]
    assert user_results == {"role": "assistant", "content": first}


def test_react_user_that_only_thinks_is_reminded(run_conversation, models):
    episode = run_conversation(
        "react", ["Thought: hm. Hello!", "**User Response:** Hello!\nThought: hm.", STOP]
    )
    assert get_user_texts(episode) == ["Hello!", STOP]
    assert get_turns(episode, "user")[0].usage.requests == 2
    assert "Nothing was sent" in models.requests["user"][1]["messages"][-1]["content"]


def test_react_user_that_never_speaks_is_an_outage(run_conversation, models):
    episode = run_conversation("react", ["Thought: hm."])
    assert (episode.ending, episode.reward, models.requests["agent"]) == ("user_outage", None, [])


@pytest.mark.parametrize("edition", EDITIONS)
def test_verify_sends_the_first_draft_that_passes(run_conversation, models, edition):
    episode = run_conversation("verify", [f"Bad. {STOP}", "false", "Good.", "True", STOP, "true"], edition)
    assert get_user_texts(episode) == ["Good.", STOP]
    first = get_turns(episode, "user")[0]
    assert (first.reasoning, first.usage.requests) == (f"Not sent: Bad. {STOP}", 4)
    _, check, redraft, _, next_turn, _ = (str(request["messages"]) for request in models.requests["user"])
    assert "secret task" in check
    assert "Bad." in check
    assert "Write it again" in redraft
    assert "Bad." not in next_turn + str(models.requests["agent"])


def test_verify_sends_its_third_draft_if_none_passes(run_conversation):
    episode = run_conversation("verify", ["One.", "false", "Two.", "false", "Three.", "false", STOP, "true"])
    assert get_user_texts(episode) == ["Three.", STOP]


@pytest.mark.parametrize("edition", EDITIONS)
@pytest.mark.parametrize(("verdict", "sent"), [("true", "Two."), ("false", "One.")])
def test_reflection_redrafts_once_from_a_critique(run_conversation, models, edition, verdict, sent):
    replies = ["One.", "false", "Too blunt.\nResponse:\nBe polite.", "Two.", verdict, STOP, "true"]
    assert get_user_texts(run_conversation("reflection", replies, edition)) == [sent, STOP]
    assert models.requests["user"][3]["messages"][-1]["content"].endswith("\nBe polite.")
    assert "polite" not in str(models.requests["agent"])


@pytest.mark.parametrize(("user", "after"), [("react", []), ("verify", ["true"]), ("reflection", ["true"])])
def test_each_user_can_call_its_own_tools(run_conversation, models, user, after):
    episode = run_conversation(user, [build_tool_calls(("check_notifications", {})), STOP, *after])
    assert episode.ending == "user_stop"
    assert [(result.side, result.error) for result in get_tool_results(episode)] == [("user", False)]
    assert "The fern is dry" in str(models.requests["user"][-1])
