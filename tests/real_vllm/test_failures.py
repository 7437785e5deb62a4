"""Limits and failures of the server that compose's cpu profile starts, on each route to it."""

import pytest

from real_vllm.families import QWEN3, REASONING
from real_vllm.launches import read_compose_launches
from real_vllm.proxy import Endless
from real_vllm.server import run_vllm
from support.shop_runs import CANCEL, LOOK_UP
from support.todo_dataset import get_turns
from taugrid.analysis.metrics import metrics

CONTEXT_LENGTH = 6000
DONE = QWEN3.format_reply("Done.")
SOLUTION = [QWEN3.format_calls(LOOK_UP, CANCEL), DONE]
# With an api_base, hosted_vllm/ and openai/ take the direct route.
LITELLM = {"provider": "custom_openai", "api_key": "unused"}
ROUTES = {"direct": {}, "litellm": LITELLM}
STREAM_ROUTES = {f"{name}_stream": route | {"stream": True} for name, route in ROUTES.items()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    launch = read_compose_launches(COMPOSE_PROFILES="cpu", CPU_CONTEXT=str(CONTEXT_LENGTH))["cpu-model"]
    with run_vllm(launch, QWEN3, tmp_path_factory.mktemp("vllm")) as server:
        yield server


@pytest.fixture(params=ROUTES | STREAM_ROUTES)
def route(request):
    return (ROUTES | STREAM_ROUTES)[request.param]


def get_outcomes(run):
    return [(episode.ending, episode.reward) for episode in run.episodes]


def test_health_check_passes(server):
    assert server.get_health_statuses() == {200}


def test_correct_agent_passes(scripts, run_evaluation, shop, route):
    run = run_evaluation(shop, **scripts.configure_roles(SOLUTION, **route))
    assert get_outcomes(run) == [("user_stop", 1)]
    assert {request.get("stream") for request in scripts.requests["agent"]} == {route.get("stream")}
    first, last = get_turns(run.episodes[0])
    assert [(call.name, call.arguments) for call in first.calls] == [LOOK_UP, CANCEL]
    assert (first.reasoning.strip(), last.text.strip()) == (REASONING, "Done.")
    assert last.usage.prompt_tokens > first.usage.prompt_tokens + first.usage.completion_tokens > 1000


def test_correct_agent_passes_with_thinking_disabled(scripts, run_evaluation, shop):
    extra_body = {"chat_template_kwargs": {"enable_thinking": False}}
    completions = [QWEN3.format_call(*CANCEL), "Done."]
    agent_settings = scripts.configure_role("agent", completions, extra_body=extra_body)
    assert get_outcomes(run_evaluation(shop, user="scripted", **agent_settings)) == [("user_stop", 1)]


def test_model_without_reasoning_gets_reasoning_parser_hint(scripts, run_evaluation, shop):
    run = run_evaluation(shop, **scripts.configure_roles(["Hello."]))
    assert get_outcomes(run) == [("empty_reply", 0)]
    assert "--reasoning-parser" in str(metrics(run)["hints"])


def test_agent_context_overflow_scores_0(scripts, run_evaluation, shop, route):
    run = run_evaluation(shop, **scripts.configure_roles([QWEN3.format_calls(*[LOOK_UP] * 30)], **route))
    assert get_outcomes(run) == [("context_overflow", 0)]
    assert len(scripts.requests["agent"]) == 2


def test_user_context_overflow_scores_0(scripts, run_evaluation, shop, route, models):
    # The agent needs a longer context than the user's, so a fake model serves it.
    agent_settings = models.configure_role("agent", [" word" * CONTEXT_LENGTH])
    user_settings = scripts.configure_role("user", [QWEN3.format_reply("I need help.")], **route)
    run = run_evaluation(shop, **agent_settings, **user_settings)
    assert get_outcomes(run) == [("user_context_overflow", 0)]
    assert len(scripts.requests["user"]) == 2


def test_call_that_reaches_max_tokens_is_cut_off(scripts, run_evaluation, shop, route):
    run = run_evaluation(shop, **scripts.configure_roles(SOLUTION, max_tokens=30, **route))
    assert get_outcomes(run) == [("cut_off", 0)]


def test_reply_that_fills_the_context_is_cut_off(scripts, run_evaluation, shop):
    run = run_evaluation(shop, **scripts.configure_roles([DONE + " word" * CONTEXT_LENGTH]))
    assert get_outcomes(run) == [("cut_off", 0)]


def test_call_with_invalid_json_is_counted(scripts, run_evaluation, shop, route):
    invalid_call = QWEN3.format_calls(CANCEL).replace('"reason"', "reason")
    run = run_evaluation(shop, **scripts.configure_roles([invalid_call, DONE], **route))
    assert get_outcomes(run) == [("user_stop", 0)]
    # While it streams, the hermes parser sends the arguments before it can validate them.
    expected = "malformed_tool_call" if route.get("stream") else "unparsed_tool_call"
    assert metrics(run)["anomalies"][expected] == 1
    assert "--tool-call-parser" not in str(metrics(run)["hints"])


def test_generation_that_never_ends_is_cut_off(scripts, run_evaluation, shop, route):
    agent_settings = scripts.configure_role("agent", [Endless("And so on. ")], **route)
    run = run_evaluation(shop, user="scripted", request_timeout=5, **agent_settings)
    assert get_outcomes(run) == [("cut_off", 0)]
