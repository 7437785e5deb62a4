"""Repeating a command never turns an agent's failure into a pass. A server's failure never lowers a score."""

import asyncio
import itertools
import json

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

import taugrid
from support.cli import run_cli, run_cli_json
from support.models import build_error_response, build_tool_calls, make_chunk, stream_events
from support.servers import serve_app
from support.todo_dataset import CREATE, build_task, write_todo_dataset

TIMEOUT_SECONDS = 2


async def generate_forever(body):
    if not body.get("stream"):
        await asyncio.sleep(2 * TIMEOUT_SECONDS)
    return stream_events((make_chunk({"content": "word "}) for _ in itertools.count()), 0.02)


def build_agent_model(failure, solution, final_text="Done."):
    """Return a model that opens every second conversation with `failure`, and never calls a tool again."""
    attempts = itertools.count()

    def reply(body):
        if any(message["role"] == "tool" for message in body["messages"]):
            return final_text
        return failure if next(attempts) % 2 == 0 else build_tool_calls(*solution)

    return reply


@pytest.fixture
def run_three_times(run_evaluation, tmp_path):
    def get_pass_rates(**options):
        dataset = write_todo_dataset(tmp_path, tasks=[build_task(str(index)) for index in range(4)])
        options |= {"user": "scripted", "max_concurrency": 1, "save_to": tmp_path / "run"}
        runs = [taugrid.metrics(run_evaluation(dataset, **options)) for _ in range(3)]
        assert [run["scored"] for run in runs] == [4] * 3
        return [run["pass_hat_k"]["1"] for run in runs]

    return get_pass_rates


@pytest.mark.parametrize(
    "failure",
    [
        JSONResponse({"error": {"message": "Failed.", "code": "tool_use_failed"}}, 400),
        build_error_response(500, "error parsing tool call: raw='{\"a', err=unexpected end of JSON input"),
    ],
    ids=["groq", "ollama"],
)
def test_malformed_call_in_every_second_attempt_scores_half(run_three_times, models, failure):
    assert (
        run_three_times(**models.configure_role("agent", build_agent_model(failure, [CREATE]))) == [0.5] * 3
    )


def test_gemini_malformed_call_in_every_second_attempt_scores_half(run_three_times):
    attempts = itertools.count()

    async def serve_gemini(scope, receive, send):
        if scope["type"] != "http":
            return
        has_result = b"function_response" in await Request(scope, receive).body()
        part = {"text": "Done."} if has_result else {"functionCall": {"name": CREATE[0], "args": CREATE[1]}}
        candidate = {"finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
        if not has_result and next(attempts) % 2 == 0:
            candidate = {"finishReason": "MALFORMED_FUNCTION_CALL"}
        await JSONResponse({"candidates": [candidate], "usageMetadata": {}})(scope, receive, send)

    with serve_app(serve_gemini) as url:
        arguments = {"api_base": url, "api_key": "made-up-key-0000"}
        assert run_three_times(agent_llm="gemini/gemini-2.5-flash", agent_llm_args=arguments) == [0.5] * 3


def test_endless_generation_in_every_second_attempt_scores_half(run_three_times, models):
    reply = build_agent_model(None, [CREATE])

    def stream_reply(body):
        if (message := reply(body)) is None:
            return generate_forever(body)
        delta = {"content": message} if isinstance(message, str) else message
        delta["tool_calls"] = [call | {"index": 0} for call in delta.get("tool_calls", [])]
        return stream_events([make_chunk(delta, "stop"), "data: [DONE]\n\n"])

    options = models.configure_role("agent", stream_reply, stream=True)
    assert run_three_times(**options, request_timeout=TIMEOUT_SECONDS) == [0.5] * 3


def test_tool_exception_in_every_second_attempt_scores_half(models, tmp_path):
    run_cli("new-domain", "gym", cwd=tmp_path)
    package = tmp_path / "gym" / "gym_domain"
    with (package / "tools.py").open("a") as file:
        file.write("\n\n@agent.read\ndef parse_age(db: Records, age: str) -> int:\n    return int(age)\n")
    task = json.loads((package / "data" / "tasks.json").read_text())[0]
    criteria = task["evaluation_criteria"]
    model = build_agent_model(
        build_tool_calls(("parse_age", {"age": "ten"})),
        [(action["name"], action["arguments"]) for action in criteria["actions"]],
        " ".join(["Done.", *criteria.get("communicate_info", [])]),
    )
    role = models.configure_role("agent", model)
    arguments = [
        *("run", "--dataset=gym", "--user=scripted", "--no-probe", "--save-to=run", "--max-concurrency=1"),
        *("--task-ids", task["id"], "--num-trials=4", "--agent-llm", role["agent_llm"]),
        *("--agent-llm-args", json.dumps(role["agent_llm_args"])),
    ]
    for _ in range(2):
        metrics = run_cli_json(*arguments, cwd=tmp_path, env={"TAUGRID_DOMAINS": str(package.parent)})
        assert (metrics["scored"], metrics["pass_hat_k"]["1"]) == (4, 0.5)


@pytest.mark.parametrize("provider", ["hosted_vllm", "custom_openai"])
@pytest.mark.parametrize(
    "failure",
    [
        build_error_response(500, "Context size has been exceeded."),
        JSONResponse({"choices": [{"message": {"content": "Par"}, "error": {"message": "Lost."}}]}),
        *(
            {"content": "Par", "finish_reason": name}
            for name in ("abort", "error", "insufficient_system_resource")
        ),
    ],
    ids=["full cache", "error in choice", "abort", "error", "no resource"],
)
def test_server_failure_leaves_a_correct_agent_at_one(run_three_times, models, provider, failure):
    options = models.configure_role("agent", build_agent_model(failure, [CREATE]), api_key="made-up-key-0000")
    assert run_three_times(**options | {"agent_llm": f"{provider}/agent"}) == [1] * 3
    assert len(models.requests["agent"]) == 4 * 3
