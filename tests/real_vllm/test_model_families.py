"""Whole episodes through the chat template and the parsers of each family of models."""

import json
from pathlib import Path

import httpx
import pytest

from real_vllm.families import GLM45, QWEN3, QWEN3_CODER, REASONING
from real_vllm.launches import (
    create_sweep,
    read_compose_launches,
    read_k8s_sweep_launches,
    read_overlay_launches,
)
from real_vllm.server import run_vllm
from support.cli import run_cli, run_cli_json
from support.reference import SHARED, needs_shared
from support.shop_runs import LOOK_UP, build_shop_task, write_shop
from support.small_shop import build_return_call
from support.todo_dataset import format_text_action, format_text_response, get_tool_results, get_turns
from taugrid import load
from taugrid.analysis.metrics import metrics
from taugrid.data.catalog import find_dataset

RETURN = build_return_call(["red", "blue"])
PARSER_FLAG = "--tool-call-parser"


def get_qwen3_launch(directory):
    return read_overlay_launches()["agent-model"]


def get_coder_launch(directory):
    return read_compose_launches(
        COMPOSE_PROFILES="gpu",
        AGENT_MODEL="Qwen/Qwen3-Coder-30B-A3B-Instruct",
        AGENT_TOOL_PARSER="qwen3_coder",
        AGENT_REASONING_PARSER="",
    )["agent-model"]


def get_glm_launch(directory):
    arguments = "--enable-auto-tool-choice --tool-call-parser glm45 --reasoning-parser glm45"
    model = {"model": "hosted_vllm/zai-org/GLM-4.5-Air", "vllm": {"args": arguments}}
    (launch,) = read_k8s_sweep_launches(create_sweep(directory, {"glm": model})).values()
    return launch


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((QWEN3, get_qwen3_launch), id="qwen3-k8s_overlay"),
        pytest.param((QWEN3_CODER, get_coder_launch), id="coder-compose_gpu"),
        pytest.param((GLM45, get_glm_launch), id="glm45-k8s_sweep"),
    ],
)
def server(request, tmp_path_factory):
    family, get_launch = request.param
    directory = tmp_path_factory.mktemp("vllm")
    with run_vllm(get_launch(directory), family, directory) as server:
        yield server


@pytest.fixture
def return_shop(tmp_path):
    return write_shop(tmp_path / "shop", build_shop_task(RETURN))


def build_completions(family, agent, calls, message="Done."):
    """Return the completions with which `agent` makes `calls`, one per turn, and then sends `message`."""
    if agent == "tool-calling":
        return [*map(family.format_calls, calls), family.format_reply(message)]
    thought = "Thought:\nThis is the next step.\n" if agent == "react" else ""
    return [
        family.format_reply(thought + text)
        for text in [*(format_text_action(*call) for call in calls), format_text_response(message)]
    ]


def get_calls(episode, side="agent"):
    return [(call.name, call.arguments) for turn in get_turns(episode, side) for call in turn.calls]


def find_shortest_task(dataset, tool):
    tasks = (task for task in dataset.tasks.values() if tool in [call.name for call in task.criteria.actions])
    return min(tasks, key=lambda task: len(task.criteria.actions))


def build_official_case(name, tool):
    return pytest.param("tool-calling", str(SHARED / "datasets" / name), tool, marks=needs_shared, id=name)


def test_health_checks_pass(server):
    assert server.get_health_statuses() == {200}


@pytest.mark.parametrize(
    ("agent", "dataset_name", "tool"),
    [
        ("tool-calling", "fresh-airline", "book_reservation"),
        ("tool-calling", "fresh-retail", "exchange_delivered_order_items"),
        ("act", "fresh-airline", "book_reservation"),
        ("react", "fresh-retail", "exchange_delivered_order_items"),
        build_official_case("tau1-airline", "book_reservation"),
        build_official_case("tau2-airline", "book_reservation"),
        build_official_case("tau2-telecom", "refuel_data"),
    ],
)
def test_correct_agent_passes(server, scripts, run_evaluation, agent, dataset_name, tool):
    task = find_shortest_task(find_dataset(dataset_name), tool)
    expected = [(call.name, call.arguments) for call in task.criteria.actions]
    settings = scripts.configure_roles(build_completions(server.family, agent, expected))
    split = {"task_split_name": "full"} if "telecom" in dataset_name else {}
    run = run_evaluation(dataset_name, task_ids=[task.id], agent=agent, **settings, **split)
    (episode,) = run.episodes
    assert get_calls(episode) == expected
    assert (episode.ending, episode.reward) == ("user_stop", 1)
    assert get_turns(episode)[-1].text.strip() == "Done."
    assert (REASONING in (get_turns(episode)[0].reasoning or "")) == bool(server.family.reasoning_prefix)
    assert REASONING not in json.dumps(scripts.requests["user"])
    assert metrics(run)["anomalies"] == {}


def test_arguments_of_every_json_type_reach_a_custom_tool(server, scripts, tmp_path):
    arguments = {
        "parcel_id": "1001",
        "recipient": {"zip": "01234", "floor": 2},
        "item_ids": ["7", "08"],
        "weight": 2.5,
        "insured": False,
        "sender": {"zip": "89501", "floor": 0},
        "door_code": "4321",
    }
    call = ("send_parcel", arguments)
    files = {
        "dataset.json": {"name": "parcels", "domain": "parcels", "edition": "fresh"},
        "db.json": {"parcels": {}},
        "tasks.json": [build_shop_task(call)],
        "policy.md": "Send parcels.",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    settings = scripts.configure_roles(build_completions(server.family, "tool-calling", [call]))
    flags = [
        f"--{name.replace('_', '-')}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in settings.items()
    ]
    environment = {"TAUGRID_DOMAINS": str(Path(__file__).with_name("parcels"))}
    run_cli(
        "run", "--dataset", tmp_path, "--save-to", tmp_path / "run", "--no-probe", *flags, env=environment
    )
    (episode,) = load(tmp_path / "run").episodes
    assert get_calls(episode) == [call]
    assert episode.reward == 1


@pytest.mark.parametrize("stream", [False, True])
def test_prompt_repeats_parallel_calls_with_their_reasoning(
    server, scripts, run_evaluation, return_shop, stream
):
    completions = [server.family.format_calls(LOOK_UP, RETURN), server.family.format_reply("Done.")]
    (episode,) = run_evaluation(return_shop, **scripts.configure_roles(completions, stream=stream)).episodes
    assert episode.reward == 1
    request = {name: scripts.requests["agent"][-1][name] for name in ("model", "messages", "tools")}
    tokens = httpx.post(f"{server.url}/tokenize", json=request, timeout=60).json()["tokens"]
    prompt = httpx.post(f"{server.url}/detokenize", json={"tokens": tokens}, timeout=60).json()["prompt"]
    assert "".join(completions[0].split()) in "".join(prompt.split())
    assert all(result.content in prompt for result in get_tool_results(episode))


@pytest.mark.parametrize("agent", ["tool-calling", "react"])
def test_reply_that_reaches_max_tokens_is_cut_off(server, scripts, run_evaluation, shop, agent):
    settings = scripts.configure_roles([server.family.format_reply("word " * 100)], max_tokens=40)
    (episode,) = run_evaluation(shop, agent=agent, **settings).episodes
    assert (episode.ending, episode.reward) == ("cut_off", 0)


def test_reply_with_only_reasoning_is_counted(server, scripts, run_evaluation, shop):
    run = run_evaluation(
        shop, **scripts.configure_roles([server.family.reasoning_prefix or "<think>Hm.</think>"])
    )
    assert [(episode.ending, episode.reward) for episode in run.episodes] == [("empty_reply", 0)]
    assert metrics(run)["anomalies"] == {"reasoning_only_reply": 1}


def test_call_with_invalid_json_is_the_models_error(server, scripts, run_evaluation, return_shop):
    completions = build_completions(server.family, "tool-calling", [LOOK_UP, RETURN])
    completions[1] = completions[1].replace('"blue"]', '"blue"')
    run = run_evaluation(return_shop, **scripts.configure_roles(completions))
    (episode,), run_metrics = run.episodes, metrics(run)
    assert (episode.ending, episode.reward) == ("user_stop", 0)
    assert PARSER_FLAG not in str(run_metrics["hints"])
    if server.family is QWEN3:  # The hermes parser returns the call as text.
        assert get_calls(episode) == [LOOK_UP]
        assert run_metrics["anomalies"]["unparsed_tool_call"] == 1
        assert run_cli_json("diagnose", run.source)["failures"][0]["cause"] == "unsent_call"
    else:  # The XML parsers return the invalid value as a string, which the tool rejects.
        assert get_calls(episode) == [LOOK_UP, build_return_call('["red", "blue"')]
        assert [result.error for result in get_tool_results(episode)] == [False, True]
        assert run_metrics["anomalies"] == {}
