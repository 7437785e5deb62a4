"""Which failures are the agent's, and what the summary says about them."""

import textwrap
from collections import Counter
from pathlib import Path

import pytest

import taugrid
from support.models import build_error_response, build_tool_calls
from support.servers import find_free_port
from support.todo_dataset import CREATE, READ, STOP, build_task, write_todo_dataset
from taugrid.cli.text.metrics import format_summary
from taugrid.diagnosis import diagnose, open_evidence

CLIENT_CALLS = {
    "openai": (
        "await openai.AsyncOpenAI(base_url=URL, api_key='k', max_retries=0).chat.completions.create(**BODY)"
    ),
    "anthropic": (
        "await anthropic.AsyncAnthropic(base_url=URL, api_key='k', max_retries=0)"
        ".messages.create(**BODY, max_tokens=9)"
    ),
    "httpx": "(await httpx.AsyncClient().post(URL, json=BODY)).raise_for_status()",
    "aiohttp": "async with aiohttp.request('POST', URL, json=BODY, raise_for_status=True): pass",
    "litellm": (
        "await litellm.acompletion(**BODY, custom_llm_provider='hosted_vllm', api_base=URL, num_retries=0)"
    ),
}
BROKEN_CALL = '<tool_call>\n{"name": "create_task", "arguments": {"user_id": "ada", "title": }\n</tool_call>'
VALID_CALL = BROKEN_CALL.replace(": }", ': "Repot"}}')


def write_agent(directory, body, imports="", constructor="pass"):
    source = (
        f"import asyncio, taugrid\n{imports}\n"
        f"class Agent:\n    def __init__(self):\n        {constructor}\n    async def reply(self, view):\n"
        f"{textwrap.indent(body, ' ' * 8)}\n        return taugrid.Turn('Goodbye.')\n"
    )
    (directory / "agent.py").write_text(source)
    return f"{directory / 'agent.py'}:Agent"


def write_client_agent(directory, client, url, **options):
    constants = f"URL = {url!r}\nBODY = {{'model': 'own', 'messages': [{{'role': 'user', 'content': 'Hi'}}]}}"
    return write_agent(directory, CLIENT_CALLS[client], f"import {client}\n{constants}", **options)


@pytest.fixture
def run(run_evaluation, tmp_path, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")

    def run_tasks(task_count=1, **options):
        dataset = write_todo_dataset(tmp_path, tasks=[build_task(str(index)) for index in range(task_count)])
        return run_evaluation(dataset, **{"user": "scripted", "max_retries": 0} | options)

    return run_tasks


@pytest.mark.parametrize("client", CLIENT_CALLS)
def test_closed_port_in_custom_agent_is_an_outage(run, tmp_path, client):
    [episode] = run(
        agent=write_client_agent(tmp_path, client, f"http://127.0.0.1:{find_free_port()}")
    ).episodes
    assert (episode.ending, episode.reward) == ("agent_outage", None)


@pytest.mark.parametrize("client", CLIENT_CALLS)
def test_http_status_in_custom_agent_decides_the_ending(run, models, tmp_path, client):
    agent = write_client_agent(tmp_path, client, models.url)
    endings = {}
    for status in (429, 500, 503, 401, 400):
        models.models["own"] = [build_error_response(status, "No.")]
        endings[status] = run(agent=agent).episodes[0].ending
    assert endings == dict.fromkeys((429, 500, 503, 401), "agent_outage") | {400: "agent_error"}


def test_context_overflow_in_custom_client_is_the_agents(run, models, tmp_path):
    models.models["own"] = [build_error_response(400, "This model's maximum context length is 9 tokens.")]
    [episode] = run(agent=write_client_agent(tmp_path, "openai", models.url)).episodes
    assert (episode.ending, episode.reward) == ("context_overflow", 0)


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        ("raise RuntimeError('graph failed') from ConnectionResetError()", "agent_outage"),
        ("raise ExceptionGroup('tasks', [ConnectionRefusedError()])", "agent_outage"),
        ("await asyncio.wait_for(asyncio.Future(), 0.01)", "agent_error"),
        ("raise FileNotFoundError('prompt.txt')", "agent_error"),
    ],
)
def test_wrapped_exception_is_classified_by_its_cause(run, tmp_path, body, ending):
    assert run(agent=write_agent(tmp_path, body)).episodes[0].ending == ending


@pytest.mark.parametrize(("constructor", "request_count"), [("self.name = 'a'", 3), ("self.history = []", 1)])
def test_only_a_stateless_agent_is_retried_in_place(run, models, tmp_path, constructor, request_count):
    models.models["own"] = [
        build_error_response(429, "Slow down."),
        build_error_response(503, "Down."),
        "Hello.",
    ]
    agent = write_client_agent(tmp_path, "httpx", models.url, constructor=constructor)
    results = run(agent=agent, max_retries=6)
    assert (len(models.requests["own"]), results.episodes[0].scored) == (request_count, request_count == 3)
    expected_retries = {"agent": {"rate_limit": 1, "server_error": 1}} if request_count == 3 else {}
    assert taugrid.metrics(results)["retries"] == expected_retries


def test_run_stops_when_every_episode_has_the_same_agent_error(run, tmp_path, caplog):
    results = run(30, agent=write_agent(tmp_path, "raise KeyError(id(view))"), max_concurrency=1)
    assert Counter(episode.ending for episode in results.episodes) == {"agent_error": 6}
    assert "the same agent error" in caplog.text


def test_fast_failures_in_half_of_the_episodes_do_not_stop_the_run(run, tmp_path):
    body = "assert next(COUNTER) % 2\nawait asyncio.sleep(0.2)"
    agent = write_agent(tmp_path, body, "import itertools\nCOUNTER = itertools.count()")
    results = run(40, agent=agent, max_concurrency=16)
    assert Counter(episode.ending for episode in results.episodes) == {"agent_error": 20, "user_stop": 20}


def test_user_context_overflow_scores_zero_and_is_not_resampled(run, models, tmp_path):
    def reply_as_user(body):
        if len(body["messages"]) == 2:
            return "Hello."
        return build_error_response(400, "prompt is too long") if len(models.requests["user"]) % 4 else STOP

    options = models.configure_role("user", reply_as_user) | {"user": "llm", "agent": "oracle"}
    for _ in range(2):
        metrics = taugrid.metrics(run(4, **options, max_concurrency=1, save_to=tmp_path / "run"))
        assert metrics["endings"] == {"user_context_overflow": 2, "user_stop": 2}
        assert metrics["pass_hat_k"] == {"1": 0.5}
    assert "serve --user-llm with a longer context" in format_summary(metrics)


@pytest.mark.parametrize(
    ("replies", "advises_parser"),
    [
        ([VALID_CALL], True),
        ([BROKEN_CALL], False),
        ([build_tool_calls(READ), "<tool_call>create_task\n<arg_key>user_id"], False),
    ],
)
def test_unparsed_tool_call_is_counted_and_diagnosed(run, models, caplog, replies, advises_parser):
    results = run(**models.configure_role("agent", replies))
    metrics = taugrid.metrics(results)
    assert metrics["anomalies"]["unparsed_tool_call"] == 1
    assert ("--tool-call-parser" in format_summary(metrics), "--tool-call-parser" in caplog.text) == (
        advises_parser,
    ) * 2
    evidence = open_evidence(Path(results.source))
    assert diagnose(evidence, evidence.results.episodes[0]).cause == "unsent_call"


def test_reasoning_only_reply_is_counted_and_diagnosed(run, models):
    results = run(**models.configure_role("agent", [{"content": None, "reasoning": "Hello, Ada."}]))
    metrics = taugrid.metrics(results)
    assert (metrics["endings"], metrics["anomalies"]) == ({"empty_reply": 1}, {"reasoning_only_reply": 1})
    assert "--reasoning-parser" in format_summary(metrics)
    evidence = open_evidence(Path(results.source))
    assert "only reasoning" in diagnose(evidence, evidence.results.episodes[0]).sentence


def test_summary_of_a_clean_run_shows_sampling_and_no_hint(run, models):
    options = models.configure_role("agent", [build_tool_calls(CREATE), "Done."], temperature=0.6, top_p=0.9)
    options |= models.configure_role("user", ["Hello.", STOP], temperature=None) | {"user": "llm"}
    metrics = taugrid.metrics(run(**options))
    assert "Sampling: agent: temperature=0.6, top_p=0.9; user: the server's temperature" in format_summary(
        metrics
    )
    assert (metrics["hints"], metrics["anomalies"], metrics["retries"]) == ([], {}, {})


def test_empty_reply_with_generated_tokens_points_at_the_tool_parser(run, models):
    metrics = taugrid.metrics(run(**models.configure_role("agent", [{"content": None}])))
    assert metrics["anomalies"] == {"discarded_reply": 1}
    assert "tool-call parsers discard" in format_summary(metrics)


def test_abnormal_ending_names_an_earlier_wrong_write_and_a_repeating_user(run, models):
    text = "The task has been created. If you need to update its status or description, just let me know!"
    wrong_write = build_tool_calls(("create_task", {"user_id": "ada", "title": "Wrong"}))
    options = models.configure_role(
        "agent", [wrong_write, text, {"content": text, "finish_reason": "length"}]
    )
    results = run(**options, **models.configure_role("user", ["Hello.", text]), user="llm")
    assert "Choose a stronger --user-llm" in format_summary(taugrid.metrics(results))
    evidence = open_evidence(Path(results.source))
    diagnosis = diagnose(evidence, evidence.results.episodes[0])
    assert (diagnosis.cause, diagnosis.position) == ("no_reply", 2)
    assert "repeated the agent's message 1 time. The state was already wrong: " in diagnosis.sentence


def test_loop_names_the_unparsed_call_that_preceded_it(run, models):
    unparsed_call = '<tools>{"name": "create_task", "arguments": {"user_id": "ada"}}</tools>'
    options = models.configure_role("agent", [unparsed_call, *["Done. Have a great day!"] * 10])
    results = run(**options, **models.configure_role("user", ["Thank you."] * 12), user="llm", max_steps=14)
    evidence = open_evidence(Path(results.source))
    diagnosis = diagnose(evidence, evidence.results.episodes[0])
    assert (diagnosis.cause, diagnosis.position) == ("loop", 2)
    assert "wrote a tool call as text, which never ran" in diagnosis.sentence
