"""Provider errors and streams, on the direct route and through litellm."""

import asyncio
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.responses import JSONResponse, PlainTextResponse

from support.models import build_error_response, build_tool_calls, make_chunk, stream_events
from support.servers import find_free_port, serve_app
from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop
from taugrid.models.error_bodies import read_error
from taugrid.models.model import create_model
from taugrid.models.parsing import parse_completion
from taugrid.models.provider import ContextOverflowError, RequestRejectedError, classify_error
from taugrid.models.streaming import join_stream
from taugrid.util.errors import Outage, RequestTimeoutError
from taugrid.util.http import HttpClient
from taugrid.util.retry import RetryPolicy

MESSAGES = [{"role": "user", "content": "Hello."}]
API_KEY = "made-up-key-0000"
DONE = "data: [DONE]\n\n"
TIMEOUT = 1.5


def run_model(name, api_base, use_model, timeout=60, **arguments):
    async def run_with_client():
        async with HttpClient() as http:
            all_arguments = {"api_base": api_base, "api_key": API_KEY, **arguments}
            model = create_model(name, all_arguments, http, RetryPolicy(6, 0.001), timeout)
            return await use_model(model), model.usage

    return asyncio.run(run_with_client())


def send_chat(model):
    return model.chat(MESSAGES)


@pytest.fixture(params=["hosted_vllm", "custom_openai"])
def call_model(request, models):
    """Return a function that calls a model scripted with `replies`, and returns the turn and usage."""

    def call_with_replies(replies, use_model=send_chat, **arguments):
        models.models["agent"] = replies
        return run_model(f"{request.param}/agent", models.url, use_model, **arguments)

    return call_with_replies


def make_error(status, message, **fields):
    return JSONResponse({"error": {"message": message, **fields}}, status)


@pytest.mark.parametrize(
    ("status", "text", "expected_cause"),
    [
        (400, "Input length (32764 tokens) exceeds the maximum allowed length (32762 tokens).", "overflow"),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000", "overflow"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", "overflow"),
        (400, "Input is too long for requested model.", "overflow"),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200000", "overflow"),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.", "overflow"),
        (400, "The number of tokens to keep from the initial prompt is greater than the context", "overflow"),
        (500, "exceed_context_size_error the request exceeds the available context size.", "overflow"),
        (500, "Context size has been exceeded.", "server_error"),
        (500, "failed to allocate the context window", "server_error"),
        (529, "overloaded_error Overloaded", "server_error"),
        (429, "Too many tokens for this context length, please wait.", "rate_limit"),
        (413, "rate_limit_exceeded Request too large on tokens per minute (TPM)", "rate_limit"),
        (429, "You exceeded your current quota. Please retry in 4s.", "rate_limit"),
        (429, "insufficient_quota You exceeded your current quota.", "quota"),
        (402, "This request requires more credits, or fewer max_tokens.", "quota"),
        (500, "Failed to parse tool call arguments as JSON: parse error", "malformed_call"),
        (500, "XML syntax error on line 8: element <function> closed by </parameter>", "malformed_call"),
        (500, "error parsing tool call: raw='rate limit, context length', err=EOF", "malformed_call"),
        (424, "Model produced invalid sequence as part of ToolUse.", "malformed_call"),
        (400, "Output blocked by content filtering policy", "blocked_output"),
        (400, "content_filter The response was filtered due to the prompt", "rejected"),
        (400, "max_tokens is too large: 100000. This model supports at most 16384", "rejected"),
        (401, "This key has no access to the long context window.", "rejected"),
        (504, "Gateway Timeout", "timeout"),
    ],
)
def test_error_is_classified(status, text, expected_cause):
    assert classify_error(status, text) == expected_cause


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Quota.", "details": [{"@type": "Help"}, {"retryDelay": "45s"}]},
        {"message": "Please retry in 45.0s."},
    ],
)
def test_retry_delay_is_read_from_the_body(error):
    assert read_error(429, [{"error": error}], {}, str).retry_after == 45


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (make_error(500, "Context size has been exceeded."), "server_error"),
        (make_error(429, "Limit for this context length reached."), "rate_limit"),
        (make_error(200, "Upstream failed.", code=502), "server_error"),
        (make_error(200, "Slow down.", code=429), "rate_limit"),
        (
            JSONResponse({"choices": [{"message": {"content": "Par"}, "error": {"message": "Lost."}}]}),
            "server_error",
        ),
        *(
            ({"content": "Par", "finish_reason": reason}, "server_error")
            for reason in ("abort", "error", "insufficient_system_resource")
        ),
    ],
)
def test_server_failure_is_retried_and_counted(call_model, response, cause):
    turn, usage = call_model([response, response, "Done."])
    assert (turn.text, usage.requests, usage.retries) == ("Done.", 1, {cause: 2})


@pytest.mark.parametrize("provider", ["hosted_vllm", "custom_openai"])
def test_retries_that_end_in_failure_are_counted(provider):
    async def expect_outage(model):
        with pytest.raises(Outage):
            await send_chat(model)

    _, usage = run_model(f"{provider}/agent", f"http://127.0.0.1:{find_free_port()}/v1", expect_outage)
    assert usage.retries == {"connection": 6}


def test_exhausted_quota_is_not_retried(call_model, models):
    with pytest.raises(RequestRejectedError):
        call_model([make_error(429, "You exceeded your current quota.", code="insufficient_quota")])
    assert len(models.requests["agent"]) == 1


@pytest.mark.parametrize(
    "response",
    [
        make_error(400, "Too long.", code="context_length_exceeded"),
        make_error(200, "This model's maximum context length is 8192 tokens.", code=400),
        {"content": "Par", "finish_reason": "model_context_window_exceeded"},
    ],
)
def test_overflow_is_raised(call_model, response):
    with pytest.raises(ContextOverflowError):
        call_model([response])


@pytest.mark.parametrize(
    "response",
    [
        make_error(400, "Failed to call a function.", code="tool_use_failed", failed_generation='{"a'),
        make_error(500, "error parsing tool call: raw='{\"a', err=unexpected end of JSON input"),
    ],
)
def test_malformed_call_is_a_turn_and_is_not_retried(call_model, response):
    turn, usage = call_model([response, "Done."])
    assert [(call.arguments, call.text) for call in turn.calls] == [(None, '{"a')]
    assert (usage.requests, usage.retries) == (1, None)


def test_gemini_malformed_call_is_a_turn():
    candidate = {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "Malformed function call: f("}
    with serve_app(JSONResponse({"candidates": [candidate], "usageMetadata": {}})) as url:
        turn, _ = run_model("gemini/gemini-2.5-flash", url, send_chat)
    assert [(call.arguments, call.text) for call in turn.calls] == [(None, "f(")]


@pytest.mark.parametrize("agent", ["tool-calling", "react"])
def test_agent_receives_its_malformed_call_as_a_tool_error(run_evaluation, models, tmp_path, agent):
    error = make_error(400, "Failed.", code="tool_use_failed", failed_generation="<function=get{")
    roles = models.configure_role("agent", [error, build_tool_calls(CANCEL), "Done."])
    roles |= models.configure_role("user", ["Cancel it.", STOP])
    dataset = write_shop(tmp_path / "shop", build_shop_task(CANCEL))
    [result] = run_evaluation(dataset, agent=agent, **roles).episodes
    call_message, result_message = models.requests["agent"][1]["messages"][-2:]
    assert (result.reward, result.transcript[3].error) == (1, True)
    assert "<function=get{" in result_message["content"]
    expected_arguments = ["{}"] if agent == "tool-calling" else []
    assert [
        call["function"]["arguments"] for call in call_message.get("tool_calls", [])
    ] == expected_arguments


def test_chat_until_nonempty_retries_unusable_replies(call_model):
    replies = [make_error(400, "Failed.", code="tool_use_failed"), "", {"finish_reason": "length"}, "Done."]
    turn, usage = call_model(replies, lambda model: model.chat_until_nonempty(MESSAGES))
    assert (turn.text, usage.retries) == ("Done.", {"malformed_call": 1, "empty_reply": 1, "cut_off": 1})


def test_callbacks_receive_redacted_errors_and_the_reported_model_name(call_model):
    observed, reported_names = [], []

    def observe_chat(model):
        model.observer = lambda request, reply: observed.append(json.dumps(reply, default=str))
        model.check_reported_model = reported_names.append
        return send_chat(model)

    call_model(
        [build_error_response(500, f"Bad {API_KEY}"), make_error(200, f"Bad {API_KEY}", code=502), "Done."],
        observe_chat,
    )
    assert ["Bad" in reply for reply in observed] == [True, True, False]
    assert API_KEY not in "".join(observed)
    assert reported_names == ["agent"]


def stream_text(*leading_events):
    return stream_events([*leading_events, make_chunk({"content": "Done."}), make_chunk({}, "stop"), DONE])


def test_stream_is_joined(call_model):
    def make_fragment(index, arguments, **fields):
        function = {"arguments": arguments} | ({"name": "get"} if fields else {})
        return make_chunk({"tool_calls": [{"index": index, "function": function, **fields}]})

    events = [
        ": keep-alive\n\n",
        make_chunk({"role": "assistant", "reasoning_content": "Why."}),
        make_chunk({"content": "One "}),
        make_chunk({"content": "moment."}),
        make_fragment(0, '{"a"', id="first", type="function"),
        make_fragment(0, ": 1}"),
        make_fragment(1, "{}", id="second", type="function"),
        make_chunk({}, "tool_calls"),
        make_chunk({})
        | {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12}},
        DONE,
    ]
    reported_names = []

    def check_chat(model):
        model.check_reported_model = reported_names.append
        return send_chat(model)

    turn, usage = call_model([stream_events(events)], check_chat, stream=True)
    assert (turn.text, turn.reasoning, turn.cut_off) == ("One moment.", "Why.", False)
    assert [(call.id, call.arguments) for call in turn.calls] == [("first", {"a": 1}), ("second", {})]
    assert (usage.prompt_tokens, usage.completion_tokens, reported_names) == (7, 5, ["served-name"])


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.text("ab \né", max_size=4), min_size=1), st.lists(st.text("{}x", max_size=3), min_size=1))
def test_joined_stream_equals_the_whole_reply(text_parts, argument_parts):
    async def generate_chunks():
        for part in text_parts:
            yield make_chunk({"content": part})
        for part in argument_parts:
            yield make_chunk(
                {"tool_calls": [{"id": "call_0", "function": {"name": "get", "arguments": part}}]}
            )
        yield make_chunk({}, "tool_calls")

    turn = parse_completion(asyncio.run(join_stream(generate_chunks(), 60, 60)))
    message = build_tool_calls(("get", "".join(argument_parts)), content="".join(text_parts))
    expected = parse_completion({"choices": [{"message": message}]})
    assert (turn.text, turn.calls) == (expected.text, expected.calls)


@pytest.mark.parametrize(
    "final_events",
    [[], [{"error": {"message": "Engine died.", "code": 500}}, DONE], [make_chunk({}, "abort"), DONE]],
)
def test_interrupted_stream_is_retried(call_model, final_events):
    turn, usage = call_model(
        [stream_events([make_chunk({"content": "Par"}), *final_events]), stream_text()], stream=True
    )
    assert (turn.text, sum(usage.retries.values())) == ("Done.", 1)


def test_malformed_call_inside_a_stream_is_a_turn(call_model):
    error = {"message": "Failed.", "code": "tool_use_failed", "failed_generation": "f(", "status_code": 400}
    turn, _ = call_model([stream_events([make_chunk({"role": "assistant"}), {"error": error}])], stream=True)
    assert [(call.arguments, call.text) for call in turn.calls] == [(None, "f(")]


def test_request_is_streamed_if_the_server_requires_it(call_model):
    turn, _ = call_model(
        lambda body: (
            stream_text() if body.get("stream") else build_error_response(400, "Requires stream=true.")
        )
    )
    assert turn.text == "Done."


def hang_unless_streamed(make_response):
    async def respond(body):
        if not body.get("stream"):
            await asyncio.sleep(2 * TIMEOUT)
        return make_response()

    return respond


def stream_forever():
    return stream_events((make_chunk({"content": f"{number} "}) for number in itertools.count()), 0.02)


def test_endless_generation_is_cut_off_and_later_requests_are_streamed(call_model, models):
    async def chat_twice(model):
        return await send_chat(model), await send_chat(model.for_episode(None))

    turns, usage = call_model(hang_unless_streamed(stream_forever), chat_twice, timeout=TIMEOUT)
    assert [(turn.cut_off, turn.text[:4]) for turn in turns] == [(True, "0 1 ")] * 2
    assert [body.get("stream") or False for body in models.requests["agent"]] == [False, True, True]
    assert usage.retries == {"timeout": 1}


def test_chat_until_nonempty_stops_after_two_endless_generations(call_model, models):
    with pytest.raises(Outage, match="cut off"):
        call_model(
            lambda _: stream_forever(),
            lambda model: model.chat_until_nonempty(MESSAGES),
            timeout=TIMEOUT,
            stream=True,
        )
    assert len(models.requests["agent"]) == 2


def test_queue_time_does_not_cut_off_a_reply():
    async def generate_chunks():
        for text in ("One ", "two ", "three."):
            if text != "three.":  # The first wait is the queue, and the second a preemption.
                await asyncio.sleep(0.6)
            yield make_chunk({"content": text})
        yield make_chunk({}, "stop")

    turn = parse_completion(asyncio.run(join_stream(generate_chunks(), 60, 0.5)))
    assert (turn.text, turn.cut_off) == ("One two three.", False)


def test_server_that_stops_sending_tokens_is_an_outage(call_model):
    events = itertools.chain([make_chunk({"content": "Par"})], itertools.repeat(": keep-alive\n\n"))
    with pytest.raises(RequestTimeoutError):
        call_model([stream_events(events, 0.05)], timeout=TIMEOUT, stream=True, num_retries=0)


@pytest.mark.parametrize(
    "streamed_reply", [build_error_response(400, "Streaming is not supported."), "Done."]
)
def test_timeout_on_a_server_that_cannot_stream_is_retried(call_model, streamed_reply):
    turn, _ = call_model([build_error_response(504, "Gateway Timeout"), streamed_reply, "Done."])
    assert turn.text == "Done."


ANTHROPIC_EVENTS = [
    {"type": "message_start", "message": {"id": "1", "model": "served-name", "usage": {"input_tokens": 7}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Why."}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "abc"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "Done."}},
    {"type": "content_block_stop", "index": 1},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
    {"type": "message_stop"},
]


def test_anthropic_stream_keeps_its_signature_and_price_and_is_retried(models):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    streams = [ANTHROPIC_EVENTS[:7], [*ANTHROPIC_EVENTS[:7], overloaded], ANTHROPIC_EVENTS]
    models.models["claude-sonnet-4-6"] = list(map(stream_events, streams))
    turn, usage = run_model("anthropic/claude-sonnet-4-6", models.url, send_chat, stream=True)
    assert (turn.text, turn.echo["thinking_blocks"][0]["signature"]) == ("Done.", "abc")
    assert (usage.prompt_tokens, usage.completion_tokens, sum(usage.retries.values())) == (7, 5, 2)
    assert usage.cost > 0


@pytest.mark.parametrize(
    ("candidate", "expected_text"),
    [
        ({"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}, "Done."),
        ({"finishReason": "MALFORMED_FUNCTION_CALL"}, None),
    ],
)
def test_gemini_stream_is_parsed(candidate, expected_text):
    with serve_app(stream_events([{"candidates": [candidate]}])) as url:
        turn, _ = run_model("gemini/gemini-2.5-flash", url, send_chat, stream=True, num_retries=0)
    assert (turn.text, len(turn.calls)) == (expected_text, expected_text is None)


@pytest.mark.parametrize("name", ["custom_openai/agent", "openai/responses/agent", "anthropic/agent"])
def test_reply_that_litellm_cannot_parse_is_retried(models, name):
    models.models["agent"] = [PlainTextResponse("<html>")]
    with pytest.raises(Outage):
        run_model(name, models.url, send_chat, num_retries=1)
    assert len(models.requests["agent"]) == 2


def test_responses_api_stream_keeps_text_and_phase(models):
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "phase": "final_answer"}
    item["content"] = [{"type": "output_text", "text": "Done.", "annotations": []}]
    response = {"id": "1", "object": "response", "created_at": 1, "model": "agent", "status": "completed"}
    events = [
        {
            "type": "response.output_text.delta",
            "item_id": "m",
            "output_index": 0,
            "content_index": 0,
            "delta": "Done.",
        },
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"output": [item]}},
    ]
    models.models["agent"] = [stream_events(events)]
    turn, _ = run_model("openai/responses/agent", models.url, send_chat, stream=True, num_retries=0)
    assert (turn.text, turn.echo["provider_specific_fields"]["phase"]) == ("Done.", "final_answer")
