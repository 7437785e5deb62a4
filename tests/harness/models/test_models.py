"""Episodes with self-hosted models: reasoning, malformed replies, server failures and the probe."""

import asyncio
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse

from support.models import build_error_response, build_tool_calls
from support.servers import find_free_port
from support.shop_runs import CANCEL, LOOK_UP, STOP
from taugrid import BadInput, Turn
from taugrid.schema.messages import split_reasoning

REASONING = f"Perhaps {STOP} now?"
OVERFLOW_MESSAGES = [
    "This model's maximum context length is 8192 tokens. However, your prompt contains 9000 input tokens.",
    "request (12240 tokens) exceeds the available context size (8192 tokens), try increasing it",
]


def configure_provider(provider, models, role, **arguments):
    return {
        f"{role}_llm": f"{provider}/{role}",
        f"{role}_llm_args": {"api_base": models.url, "api_key": "k", **arguments},
    }


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "Cancel it.", "reasoning": REASONING},
        {"content": "Cancel it.", "reasoning_content": REASONING},
        f"<think>\n{REASONING}\n</think>\n\nCancel it.",
        f"{REASONING}\n</think>\n\nCancel it.",
        {"content": [{"type": "thinking", "thinking": REASONING}, {"type": "text", "text": "Cancel it."}]},
    ],
)
def test_reasoning_is_separated_and_not_sent_to_any_model(episode, models, reply):
    result = episode([build_tool_calls(CANCEL), "Done."], [reply, STOP])
    assert result.reward == 1
    assert (result.transcript[1].text, result.transcript[1].reasoning) == ("Cancel it.", REASONING)
    assert "Perhaps" not in json.dumps(models.requests)


@given(st.lists(st.sampled_from(["<think>", "</think>", "word", " ", "\n"])))
def test_visible_text_contains_no_think_tag(fragments):
    visible_text, reasoning = split_reasoning("".join(fragments))
    assert "think>" not in visible_text
    assert sum(text.count("word") for text in (visible_text, *reasoning)) == fragments.count("word")


def test_reasoning_is_resent_to_its_author_with_the_tool_call(episode, models):
    first = build_tool_calls(CANCEL, reasoning_content="Why.", reasoning_details=[{"signature": "abc"}])
    first["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "xyz"}}
    episode([first, "Done."])
    resent = models.requests["agent"][1]["messages"][-2]
    assert (resent["reasoning_content"], resent["reasoning_details"]) == ("Why.", [{"signature": "abc"}])
    assert resent["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "xyz"}}
    assert "Why." not in json.dumps(models.requests["user"])


@pytest.mark.parametrize("edition", ["tau1", "tau2"])
@pytest.mark.parametrize(
    "invalid_arguments", ['{"order_id": "#pen', "[1]", '{"n": NaN}', '{"n": 1e99}', "[" * 5000]
)
def test_invalid_arguments_are_recorded_rejected_and_not_resent(episode, models, edition, invalid_arguments):
    result = episode(
        [build_tool_calls((CANCEL[0], invalid_arguments)), build_tool_calls(CANCEL), "Done."], edition=edition
    )
    assert result.reward == 1
    assert (result.transcript[2].calls[0].text, result.transcript[3].error) == (invalid_arguments, True)
    assert models.requests["agent"][1]["messages"][-2]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("edition", ["tau1", "tau2"])
def test_empty_argument_text_means_no_arguments(episode, models, edition):
    result = episode([build_tool_calls(("list_all_product_types", "")), "Done."], edition=edition)
    assert result.transcript[3].content == '{"Mug": "mug"}'
    assert models.requests["agent"][1]["messages"][-2]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        ("", "empty_reply"),
        ({"content": None}, "empty_reply"),
        ("<think>Hm.</think>\n", "empty_reply"),
        ({"content": "Let me think about", "finish_reason": "length"}, "cut_off"),
        *((build_error_response(400, message), "context_overflow") for message in OVERFLOW_MESSAGES),
    ],
)
def test_agent_failure_sets_the_ending_scores_zero_and_is_not_retried(episode, models, reply, ending):
    result = episode([build_tool_calls(CANCEL), reply, "Done."])
    assert (result.ending, result.reward, result.verified) == (ending, 0, 0)
    assert len(models.requests["agent"]) == 2
    assert result.transcript[2].calls[0].name == CANCEL[0]


def test_empty_user_reply_is_retried_with_another_seed(episode, models):
    assert episode([build_tool_calls(CANCEL), "Done."], ["", "Cancel it.", STOP]).reward == 1
    first, second, third = (request["seed"] for request in models.requests["user"])
    assert first == third != second


@pytest.mark.parametrize("reply", ["", build_error_response(503, "Down.")])
def test_user_outage_leaves_the_episode_unscored(episode, reply):
    result = episode([build_tool_calls(CANCEL), "Done."], ["Cancel it.", reply], max_retries=1)
    assert (result.ending, result.reward) == ("user_outage", None)
    assert result.transcript[-1].text == "Done."


@pytest.mark.parametrize(
    "failure",
    [
        build_error_response(500, "Oops."),
        build_error_response(429, "Slow down."),
        PlainTextResponse("<html>"),
        PlainTextResponse("{}"),
    ],
)
def test_transient_outage_is_retried_transparently(episode, failure):
    result = episode([failure, failure, build_tool_calls(CANCEL), "Done."])
    assert (result.reward, result.usage["agent"].requests) == (1, 2)


def test_user_context_overflow_scores_zero(episode):
    result = episode(["Done."], ["Cancel it.", build_error_response(400, OVERFLOW_MESSAGES[0])])
    assert (result.ending, result.reward) == ("user_context_overflow", 0)


def test_retry_honours_the_retry_after_header(episode):
    request_times = []

    def rate_limit_once(_):
        request_times.append(time.monotonic())
        return (
            "Done."
            if request_times[1:]
            else build_error_response(429, "Slow down.", **{"Retry-After": "0.3"})
        )

    episode(rate_limit_once)
    assert request_times[1] - request_times[0] >= 0.29


def test_slow_model_request_times_out(episode, models):
    async def respond_slowly(_):
        await asyncio.sleep(0.8)
        return "Late."

    result = episode(
        respond_slowly,
        request_timeout=0.2,
        max_retries=0,
        **models.configure_role("user", ["Hello.", STOP], timeout=60),
    )
    assert (result.ending, result.reward) == ("agent_outage", None)
    assert "within 0.2 s" in result.problem


def test_rejected_request_is_not_retried(episode, models):
    result = episode([build_error_response(400, "Unknown field.")])
    assert (result.ending, len(models.requests["agent"])) == ("agent_outage", 1)


def test_unknown_price_is_null_and_configured_price_is_applied(episode, models):
    priced_user = models.configure_role(
        "user", ["Hello.", STOP], input_cost_per_token=0.001, output_cost_per_token=0.01
    )
    usage = episode(["Done."], ["Hello.", STOP], **priced_user).usage
    assert (usage["agent"].prompt_tokens, usage["agent"].completion_tokens, usage["agent"].cost) == (
        100,
        10,
        None,
    )
    assert usage["user"].cost == pytest.approx(2 * (100 * 0.001 + 10 * 0.01))


def test_request_body_has_sampling_arguments_and_no_connection_arguments(episode, models):
    arguments = {"top_p": 0.5, "seed": None, "extra_body": {"top_k": 3}, "api_key": "key-1234", "timeout": 50}
    episode(["Done."], **models.configure_role("agent", ["Done."], **arguments))
    request = models.requests["agent"][0]
    assert {name: request[name] for name in request.keys() - {"messages", "tools"}} == {
        "model": "agent",
        "tool_choice": "auto",
        "top_p": 0.5,
        "top_k": 3,
    }
    assert models.headers["agent"][0]["authorization"] == "Bearer key-1234"


def test_litellm_provider_behaves_like_the_direct_provider(episode, models):
    settings = configure_provider("custom_openai", models, "agent")
    replies = [
        build_error_response(503, "Down."),
        build_tool_calls(LOOK_UP, reasoning_content="Why."),
        build_tool_calls(CANCEL),
        "Hm.</think>Done.",
    ]
    result = episode(replies, **settings)
    assert (result.reward, result.usage["agent"].cost, len(models.requests["agent"])) == (1, None, 4)
    reasoning_turns = [
        message for message in result.transcript if isinstance(message, Turn) and message.reasoning
    ]
    assert [(message.text, message.reasoning) for message in reasoning_turns] == [
        (None, "Why."),
        ("Done.", "Hm."),
    ]
    assert (
        episode([build_error_response(400, OVERFLOW_MESSAGES[0])], ["Hello."], **settings).ending
        == "context_overflow"
    )


@pytest.mark.parametrize(
    ("reply", "expected_hint"),
    [
        (build_error_response(404, "The model `x` does not exist."), "/v1/models"),
        (
            build_error_response(400, '"auto" tool choice requires --enable-auto-tool-choice'),
            "--tool-call-parser",
        ),
        (build_error_response(401, "Unauthorized"), "API key"),
        (build_error_response(400, OVERFLOW_MESSAGES[0]), "--max-model-len"),
    ],
)
def test_probe_failure_stops_the_run_with_a_hint(episode, tmp_path, reply, expected_hint):
    with pytest.raises(BadInput, match=expected_hint):
        episode([reply], probe=True, save_to=tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_probe_error_names_the_unreachable_endpoint(episode):
    address = f"http://127.0.0.1:{find_free_port()}/v1"
    with pytest.raises(BadInput, match=f"(?s)user model .* at {address}.*--user-llm-args"):
        episode(["Hi."], probe=True, user_llm_args={"api_base": address})


def test_model_without_tool_calls_only_logs_warnings(episode, caplog):
    call_as_text = '<tool_call>{"name": "get_order_details", "arguments": {}}</tool_call>'
    assert episode(["I will not.", call_as_text], ["Probed.", "Hello.", STOP], probe=True).scored
    assert "without the tool call" in caplog.text
    assert "as plain text" in caplog.text
