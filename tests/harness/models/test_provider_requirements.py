"""What providers require of a request, model defaults, and the probe."""

import hashlib
import itertools
import json

import pytest
from starlette.responses import JSONResponse

from support.models import build_error_response, build_tool_calls, make_chunk, stream_events
from support.shop_runs import CANCEL, LOOK_UP, STOP
from taugrid import BadInput
from taugrid.models import probe
from taugrid.models.arguments import add_default_temperature
from taugrid.models.model import create_model
from taugrid.runner.model_config import ModelConfig
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings
from taugrid.util.http import HttpClient
from taugrid.util.retry import RetryPolicy


def configure_agent_model(name, models, **arguments):
    return {"agent_llm": name, "agent_llm_args": {"api_base": models.url, "api_key": "k", **arguments}}


def get_assistant_messages(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


def test_agent_has_no_default_model():
    with pytest.raises(BadInput, match="--agent-llm"):
        build_run_plan(parse_settings({"dataset": "fresh-retail"}))


def test_user_has_a_default_model():
    plan = build_run_plan(parse_settings({"dataset": "fresh-retail", "agent_llm": "openai/a"}))
    assert plan.models["user"] == ModelConfig("gpt-5.2", {"temperature": 0})


@pytest.mark.parametrize(
    ("arguments", "expected_temperature"),
    [
        (None, 0),
        ({"api_base": "http://localhost/v1", "api_version": "1", "timeout": 5, "stream": True}, 0),
        ({"aws_region_name": "r", "vertex_project": "p", "preserve_reasoning": True}, 0),
        ({"input_cost_per_token": 1, "cache_read_input_token_cost": 1, "extra_headers": {}}, 0),
        ({"api_base": "http://localhost/v1", "temperature": None}, None),
        ({"top_p": 0.9}, None),
    ],
)
def test_only_sampling_arguments_replace_the_default_temperature(arguments, expected_temperature):
    assert add_default_temperature(arguments).get("temperature") == expected_temperature


def test_default_temperature_is_sent_and_null_is_not(episode, models):
    episode(["Done."], **models.configure_role("user", ["Hello.", STOP], temperature=None))
    assert models.requests["agent"][0]["temperature"] == 0
    assert "temperature" not in models.requests["user"][0]


@pytest.mark.parametrize(
    ("name", "expected_provider"),
    [
        ("claude-opus-5-5", "anthropic"),
        ("gpt-5.2", "openai"),
        ("groq/qwen/qwen3-32b", "groq"),
        ("anthropic.claude-sonnet-4-6", "bedrock"),
    ],
)
def test_provider_is_inferred_from_the_model_name(name, expected_provider):
    assert ModelConfig(name, {}).provider.removesuffix("_converse") == expected_provider


def test_openai_model_at_a_custom_address_receives_only_supported_parameters(episode, models):
    models.models["gpt-5.5"] = ["Done."]
    assert episode([], **configure_agent_model("openai/gpt-5.5", models)).scored
    assert "temperature" not in models.requests["gpt-5.5"][0]


@pytest.mark.parametrize(
    ("name", "arguments", "expected_names"),
    [
        ("openai/gpt-5.5", {"temperature": 0}, "temperature"),
        ("openai/responses/gpt-5.5", {"temperature": 0}, "temperature"),
        ("anthropic/claude-sonnet-4-6", {"presence_penalty": 1, "seed": 1}, "presence_penalty, seed"),
        ("openai/gpt-5.5", {"temperature": None}, None),
        ("openai/gpt-5.5", {"max_tokens": 50}, None),  # Renamed to max_completion_tokens.
        ("gemini/gemini-2.5-flash", {"temperature": 0, "max_tokens": 50}, None),
        ("hosted_vllm/agent", {"temperature": 0, "top_k": 3}, None),
    ],
)
def test_dropped_arguments_are_logged_once_per_model(name, arguments, expected_names, caplog):
    from taugrid.models import litellm  # Slow to import.

    litellm._warn_once.cache_clear()
    for _ in range(2):
        create_model(name, {"api_base": "http://localhost/v1", **arguments}, HttpClient(), RetryPolicy(), 60)
    warnings = [record.getMessage() for record in caplog.records if record.name == litellm.__name__]
    assert len(warnings) == (1 if expected_names else 0)
    assert all(f"does not send {expected_names} to {name}" in warning for warning in warnings)


def test_responses_api_phases_are_resent(episode, models):
    output = [
        {"type": "message", "id": phase, "role": "assistant", "status": "completed", "phase": phase}
        | {"content": [{"type": "output_text", "text": "Text. ", "annotations": []}]}
        for phase in ("commentary", "final_answer")
    ]
    body = {"id": "1", "object": "response", "created_at": 1, "status": "completed", "model": "agent"}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    response = JSONResponse(body | {"output": output, "usage": usage})
    episode([response], ["Hello.", "More.", STOP], **configure_agent_model("openai/responses/agent", models))
    phases = [item["phase"] for item in models.requests["agent"][1]["input"] if "phase" in item]
    assert phases == ["commentary", "final_answer"]


def test_reasoning_details_are_resent_through_litellm(episode, models):
    details = [{"type": "reasoning.encrypted", "data": "U0lH"}]
    episode(
        [build_tool_calls(CANCEL, reasoning_details=details), "Done."],
        **configure_agent_model("openrouter/agent", models),
    )
    assert get_assistant_messages(models.requests["agent"][1])[-1]["reasoning_details"] == details


@pytest.mark.parametrize(
    ("name", "arguments", "expected_reasoning"),
    [
        ("hosted_vllm/agent", {}, None),
        ("hosted_vllm/agent", {"preserve_reasoning": True}, "Why."),
        ("deepseek/agent", {}, "Why."),
    ],
)
def test_text_turn_reasoning_is_resent_only_if_preserved(
    episode, models, name, arguments, expected_reasoning
):
    reply = {"content": "Done.", "reasoning_content": "Why."}
    episode([reply], ["Hello.", "More.", STOP], **configure_agent_model(name, models, **arguments))
    request = models.requests["agent"][1]
    assert get_assistant_messages(request)[-1].get("reasoning_content") == expected_reasoning
    assert "preserve_reasoning" not in request


def test_reasoning_is_resent_if_the_server_requires_it(episode):
    def respond(body):
        if any(message.get("reasoning_content") != "Why." for message in get_assistant_messages(body)[1:]):
            return build_error_response(
                400, "The `reasoning_content` in the thinking mode must be passed back to the API."
            )
        return {"content": "Done.", "reasoning_content": "Why."}

    result = episode(respond, ["Hello.", "More.", "Again.", STOP])
    assert (result.ending, result.usage["agent"].retries) == ("user_stop", {"missing_reasoning": 1})


def test_thinking_blocks_stay_valid_after_a_redraft(run_evaluation, models):
    verdicts, texts = iter(["false", *["true"] * 9]), iter(["Draft.", "One.", "Two.", "Three.", STOP])

    def sign_messages(messages):
        return [{"signature": hashlib.sha256(json.dumps(messages).encode()).hexdigest()}]

    def respond(body):
        messages = body["messages"]
        if len(messages) == 1:
            return next(verdicts)
        for index, message in enumerate(messages):
            if message.get("thinking_blocks") not in (None, sign_messages(messages[:index])):
                return build_error_response(
                    400, "messages.1.content.0: Invalid `signature` in `thinking` block."
                )
        return {"content": next(texts), "thinking_blocks": sign_messages(messages)}

    roles = models.configure_role("agent", ["Done."]) | models.configure_role("user", respond)
    [result] = run_evaluation("fresh-retail", num_tasks=1, user="verify", **roles).episodes
    assert (result.ending, result.usage["user"].retries) == ("user_stop", {"stale_reasoning": 1})
    last_draft_request = models.requests["user"][-2]
    kept_blocks = ["thinking_blocks" in message for message in get_assistant_messages(last_draft_request)]
    assert kept_blocks == [False, True, True]


def require_user_first(error_text):
    return lambda body: (
        "Done." if body["messages"][1]["role"] == "user" else build_error_response(400, error_text)
    )


def test_user_message_is_prepended_if_the_server_requires_it(episode):
    result = episode(require_user_first("A conversation must start with a user message."))
    assert (result.ending, result.usage["agent"].retries) == ("user_stop", {"message_order": 1})


def test_probe_sends_the_episode_opening(episode, models):
    with pytest.raises(BadInput, match="user_first") as raised:
        episode(require_user_first("Bad tool conversation."), probe=True)
    assert "parser" not in str(raised.value)
    assert episode(
        require_user_first("Bad."), **configure_agent_model("hosted_vllm/agent", models, user_first=True)
    ).scored
    probe_request, episode_request = models.requests["agent"]
    assert probe_request["messages"][:2] == episode_request["messages"][0:3:2]
    assert probe_request["tools"] == episode_request["tools"]


def test_probe_accepts_an_endless_model_and_leaves_the_run_unstreamed(episode, models, monkeypatch):
    monkeypatch.setattr(probe, "_GENERATION_TIMEOUT_SECONDS", 0.5)

    def respond(body):
        if body["messages"][-1]["content"] == "Cancel my order.":
            return "Done."
        return stream_events(itertools.repeat(make_chunk({"content": "word "})), 0.02)

    assert episode(respond, ["Probed.", "Cancel my order.", STOP], probe=True).ending == "user_stop"
    assert "stream" not in models.requests["agent"][-1]


def report_prompt_tokens(get_count):
    def respond(body):
        size = len(json.dumps([body["messages"], body.get("tools")])) // 4
        message = {"role": "assistant", "content": "Done."}
        return JSONResponse({"choices": [{"message": message}], "usage": {"prompt_tokens": get_count(size)}})

    return respond


def test_probe_detects_a_truncated_prompt(episode):
    with pytest.raises(BadInput, match="silently truncates"):
        episode(report_prompt_tokens(lambda size: min(size, 1024)), probe=True)


def test_truncation_is_detected_once_the_conversation_grows(episode):
    result = episode(report_prompt_tokens(lambda size: min(size, 6000)), ["Long story. " * 500])
    assert (result.ending, result.reward) == ("agent_outage", None)
    assert "silently truncates" in result.problem


@pytest.mark.parametrize("get_count", [lambda size: 1024, lambda size: None, lambda size: size // 2])
def test_uninformative_token_counts_are_not_truncation(episode, get_count):
    user_replies = ["Probed.", *["Long story. " * 500] * 3, STOP]
    assert episode(report_prompt_tokens(get_count), user_replies, probe=True).ending == "user_stop"


def test_counts_without_cached_tokens_are_not_truncation(episode):
    previous_prompts = [""]

    def respond(body):
        prompt = json.dumps(body["messages"])[:-1]
        cached_length = max(len(previous) for previous in previous_prompts if prompt.startswith(previous))
        previous_prompts.append(prompt)
        return report_prompt_tokens(lambda _: (len(prompt) - cached_length) // 4)(body)

    assert episode(respond, [*["Long story. " * 500] * 3, STOP]).ending == "user_stop"


def test_user_text_beside_a_call_is_delivered_if_the_next_reply_is_empty(episode, models):
    result = episode(["Done."], [build_tool_calls(LOOK_UP, content="Cancel it."), "", STOP])
    assert models.requests["agent"][0]["messages"][-1] == {"role": "user", "content": "Cancel it."}
    assert (result.ending, result.usage["user"].retries) == ("user_stop", None)


def test_unknown_price_is_not_zero(episode, models):
    message = {"id": "1", "type": "message", "role": "assistant", "model": "claude-opus-99"}
    usage = {"input_tokens": 100, "output_tokens": 10}
    content = [{"type": "text", "text": "Done."}]
    models.models["claude-opus-99"] = [
        JSONResponse(message | {"content": content, "stop_reason": "end_turn", "usage": usage})
    ]
    result = episode([], **configure_agent_model("anthropic/claude-opus-99", models))
    assert (result.usage["agent"].prompt_tokens, result.usage["agent"].cost) == (100, None)
