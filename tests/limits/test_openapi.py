"""Fuzzing of both services against their OpenAPI documents. TAUGRID_TEST_EXAMPLES scales the effort."""

import logging
import os
from collections import defaultdict
from contextlib import closing

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from limits.mutations import CHANGES, changed, places
from support.servers import TOKEN, serve_app, wait_until
from support.shop_runs import CANCEL, build_shop_task, write_shop
from support.todo_list import CREATE, LIST, TODO_LIST
from taugrid.data.catalog import find_dataset
from taugrid.faults.profile import load_presets
from taugrid.util.sql import build_sqlite_url
from taugrid_services.harness_service import validation
from taugrid_services.harness_service.app import create_app
from taugrid_services.harness_service.planning import ServiceConfig
from taugrid_services.harness_service.registry import RunRegistry
from taugrid_services.harness_service.supervisor import Supervisor

EXAMPLE_COUNT = int(os.environ.get("TAUGRID_TEST_EXAMPLES", "6"))
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
    schemathesis.checks.not_a_server_error,
]
CUSTOM_TASK = TODO_LIST.tasks["repot"].model_dump(exclude_unset=True) | {
    "initial_state": {
        "initialization_data": {"agent_data": {"users": {"ada": {"name": "Ada L", "tasks": []}}}},
        "initialization_actions": [{"env_type": "assistant", "func_name": CREATE[0], "arguments": CREATE[1]}],
        "message_history": [
            {"role": "assistant", "tool_calls": [{"id": "1", "name": CREATE[0], "arguments": CREATE[1]}]},
            {"role": "tool", "id": "1", "content": "{}", "requestor": "assistant"},
        ],
    }
}


def limit_examples(multiplier=1):
    return settings(
        max_examples=multiplier * EXAMPLE_COUNT,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )


@pytest.fixture(autouse=True)
def assert_no_errors_logged(caplog):
    yield
    assert not [
        record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR
    ]


def fuzz_service(url, draw_known_values):
    """Return each operation's statuses. `draw_known_values` returns valid path parameters and body fields."""
    statuses = defaultdict(set)
    for result in schemathesis.openapi.from_url(f"{url}/openapi.json").get_all_operations():
        for mode in schemathesis.GenerationMode:
            fuzz_operation(result.ok(), mode, draw_known_values, statuses)
    return statuses


def fuzz_operation(operation, mode, draw_known_values, statuses):
    if mode.is_negative and not (operation.body or operation.query):
        return

    def send_case(case):
        response = case.call(headers=HEADERS, timeout=60, allow_redirects=False)
        case.validate_response(response, checks=CHECKS)
        statuses[operation.label].add(response.status_code)

    @limit_examples()
    @given(operation.as_strategy(generation_mode=mode), st.data())
    def send_generated_and_known_values(case, data):
        send_case(case)
        path, body = draw_known_values(data.draw)
        case.path_parameters = {name: path[name] for name in case.path_parameters}
        if isinstance(case.body, dict):
            case.body |= body.get(operation.label, {})
        send_case(case)

    send_generated_and_known_values()


def test_tool_server_conforms_to_its_openapi_document(server_for):
    server = server_for(TODO_LIST)

    def draw_known_values(draw):
        episode = server.open_episode("repot")
        url = episode[draw(st.sampled_from(["agent", "user"]))]["url"]
        server.control.post(f"{episode['agent']['url']}/tools/{CREATE[0]}", json=CREATE[1])
        path = {"episode_id": episode["id"], "key": url.rpartition("/")[2]}
        body = {"POST /episodes": {"task_id": "repot", "dataset": None}}
        return path | {"name": draw(st.sampled_from([CREATE[0], LIST[0]]))}, body

    statuses = fuzz_service(server.url, draw_known_values)
    assert len(statuses) >= 10
    assert {200, 404} <= statuses["POST /sides/{key}/tools/{name}"]
    assert {200, 404} <= statuses["GET /episodes/{episode_id}/outcome"]
    assert {201, 422} <= statuses["POST /episodes"]


def test_mutated_episode_request_is_rejected_or_usable(server_for):
    server, statuses = server_for(TODO_LIST), set()
    faults = {"rules": load_presets()["chaos"]["rules"], "time_scale": 0, "intensity": 1}
    valid_body = {"task_id": "0", "task": CUSTOM_TASK, "seed": 1, "solo": False}
    server.open_episode(**valid_body, faults=faults)

    @limit_examples(10)
    @given(st.sampled_from(list(places(valid_body | {"faults": faults}))), st.sampled_from(CHANGES))
    def send_mutation(path, change):
        reply = server.control.post("/episodes", json=changed(valid_body | {"faults": faults}, path, change))
        statuses.add(reply.status_code)
        if reply.is_success:
            episode = reply.json()
            server.control.put(f"/episodes/{episode['id']}/faults", json="none").raise_for_status()
            server.control.post(
                f"{episode['agent']['url']}/tools/{CREATE[0]}", json=CREATE[1]
            ).raise_for_status()
            assert len(server.get_outcome(episode)["calls"]) == 1
        else:
            assert reply.status_code == 422, reply.text

    send_mutation()
    assert statuses == {201, 422}


@pytest.fixture
def service(server_for, tmp_path, monkeypatch):
    """Yield a client and a finished run's id, for a service with one dataset that starts no more runs."""
    shop = write_shop(tmp_path / "datasets" / "shop")
    monkeypatch.setenv("TAUGRID_DATA", str(shop.parent))
    monkeypatch.setenv("TAUGRID_SERVER_TOKEN_RETAIL", TOKEN)
    monkeypatch.setattr(validation, "OFFICIAL", ())
    monkeypatch.setattr(validation, "list_generated_datasets", tuple)
    with closing(RunRegistry(build_sqlite_url(tmp_path / "runs.sqlite"))) as registry:
        registry.create_tables()
        supervisor = Supervisor(
            registry, ServiceConfig({"retail": server_for(find_dataset(str(shop))).url}), max_runs=1
        )
        with (
            serve_app(create_app(supervisor, TOKEN)) as url,
            httpx.Client(base_url=url, headers=HEADERS, timeout=60) as client,
        ):
            run = client.post("/runs", json={"dataset": "shop", "agent": "oracle"}).json()["id"]
            wait_until(lambda: not registry.list_active_runs())
            supervisor._max_runs = 0
            yield client, run
        assert {stored_run.state for stored_run in registry.list_runs(10**6) if stored_run.id != run} <= {
            "queued"
        }


def test_harness_service_conforms_to_its_openapi_document_and_survives_mutated_submissions(service):
    client, run = service
    known_values = (
        {"run_id": run, "task_id": "0", "trial": 0},
        {"POST /runs": {"dataset": "shop", "agent": "oracle"}},
    )
    statuses = fuzz_service(str(client.base_url).rstrip("/"), lambda _: known_values)
    assert len(statuses) >= 11
    assert {200, 404} <= statuses["GET /runs/{run_id}/episodes/{task_id}/{trial}"]
    assert {201, 422} <= statuses["POST /runs"]

    valid_body = {
        "dataset": "shop",
        "tasks": [build_shop_task(CANCEL)],
        "task_ids": ["0"],
        "num_trials": 2,
        "seed": 1,
        "agent": "retry+act",
        "agent_llm": "gpt-4o",
        "agent_llm_args": {"stop": ["x"], "timeout": 1},
        "user_llm": "gpt-4o",
        "persona": "terse",
        "policy_text": "Be kind.",
        "provider_limit": {"openai": 1},
        "max_steps": 9,
        "faults": {"rules": [{"kind": "timeout", "tools": [CANCEL[0]], "rate": 0.5}]},
    }
    submission_statuses = {client.post("/runs", json=valid_body).status_code}
    assert submission_statuses == {201}

    @limit_examples(5)
    @given(st.sampled_from(list(places(valid_body))), st.sampled_from(CHANGES))
    def send_mutation(path, change):
        submission_statuses.add(
            (reply := client.post("/runs", json=changed(valid_body, path, change))).status_code
        )
        assert reply.status_code in (201, 422), reply.text

    send_mutation()
    assert submission_statuses == {201, 422}
    assert client.get("/runs", params={"limit": 1000}).is_success
