"""End-to-end checks of the Compose stack. They are subtests of one test, so the stack starts once."""

import io
import json
import tarfile
import time

import httpx
import pytest

from support.callers import ToolCaller
from support.reference import REPOSITORY, SHARED
from support.servers import wait_until

DOMAINS = ("retail", "airline", "telecom")
OWNERS = (*DOMAINS, "harness")
OUTAGE_SECONDS = 3

# Prints the addresses in argv that accept a connection on PostgreSQL's port.
PORT_CHECK_SCRIPT = """
import socket, sys
for address in sys.argv[1:]:
    with socket.socket() as probe:
        probe.settimeout(1)
        if probe.connect_ex((address, 5432)) == 0:
            print(address)
"""


def test_compose_stack(stack, subtests):
    for check in (
        check_only_loopback_ports_are_published,
        check_no_service_runs_as_root,
        check_tool_servers_use_the_small_image,
        check_database_is_reachable_only_by_its_owner,
        check_service_mounts_only_its_secrets,
        check_tool_servers_serve_fresh_datasets_and_suggest_data_pull,
        check_discovered_models_pass_fresh_retail,
        check_added_datasets_run_without_restart,
        check_custom_domain_runs_mounted_and_in_derived_image,
        check_run_survives_tool_server_and_database_outages,
        check_stack_stops_cleanly_and_keeps_its_data,
    ):
        with subtests.test(check.__name__):
            check(stack)


def submit_run(harness, **settings):
    response = harness.post("/runs", json=settings)
    assert response.status_code == 201, response.text
    return f"/runs/{response.json()['id']}"


def poll_run(harness, run_path):
    time.sleep(0.2)
    return harness.get(run_path).json()


def wait_for_episodes(harness, run_path):
    wait_until(lambda: poll_run(harness, run_path)["state"] not in ("queued", "running"), 600)
    status = poll_run(harness, run_path)
    assert (status["state"], status["scored"]) == ("done", status["planned"]), status
    return harness.get(f"{run_path}/episodes", params={"transcripts": True, "limit": 1000}).json()["episodes"]


def run_evaluation(stack, **settings):
    with stack.create_client("harness") as harness:
        return wait_for_episodes(harness, submit_run(harness, **settings))


def get_rewards(episodes):
    return [episode["reward"] for episode in episodes]


def get_writing_sides(episodes):
    return {call["side"] for episode in episodes for call in episode["ledger"] if call["committed"]}


def check_only_loopback_ports_are_published(stack):
    published = [
        (container.Service, port.URL, port.PublishedPort)
        for container in stack.compose.get_containers()
        for port in container.Publishers
        if port.PublishedPort
    ]
    assert sorted(published) == sorted((name, "127.0.0.1", port) for name, port in stack.ports.items())


def check_no_service_runs_as_root(stack):
    for service in (*OWNERS, *(f"{owner}-db" for owner in OWNERS)):
        assert stack.run_in_container(service, "stat", "--format=%u", "/proc/1") != "0", service


def check_tool_servers_use_the_small_image(stack):
    full_image = stack.get_container("harness").image
    for domain in DOMAINS:
        assert stack.get_container(domain).image.attrs["Size"] <= full_image.attrs["Size"] / 3, domain
    stack.run_in_container("harness", "python", "-c", "import docker, kubernetes, pandas, psycopg")


def check_database_is_reachable_only_by_its_owner(stack):
    addresses = {}
    for owner in OWNERS:
        [network] = stack.get_container(f"{owner}-db").attrs["NetworkSettings"]["Networks"].values()
        addresses[owner] = network["IPAddress"]
    for owner in OWNERS:
        assert (
            stack.run_in_container(owner, "python", "-c", PORT_CHECK_SCRIPT, *addresses.values())
            == addresses[owner]
        )


def check_service_mounts_only_its_secrets(stack):
    tokens = {owner: stack.read_token(owner) for owner in OWNERS}
    passwords = {
        owner: stack.run_in_container(f"{owner}-db", "cat", "/secrets/db/password") for owner in OWNERS
    }
    secrets = {*tokens.values(), *passwords.values()}
    assert len(secrets) == 8

    def find_mounted_secrets(service):
        files = stack.run_in_container(service, "grep", "--recursive", "", "/secrets")
        return {secret for secret in secrets if secret in files}

    for owner in OWNERS:
        expected_tokens = tokens.values() if owner == "harness" else [tokens[owner]]
        assert find_mounted_secrets(owner) == {passwords[owner], *expected_tokens}
        assert find_mounted_secrets(f"{owner}-db") == {passwords[owner]}
        assert httpx.get(f"http://127.0.0.1:{stack.ports[owner]}/healthz").status_code == 200
    logs_and_metadata = stack.run_compose("logs") + str(
        [stack.get_container(owner).attrs for owner in OWNERS]
    )
    assert not [secret for secret in secrets if secret in logs_and_metadata]


def check_tool_servers_serve_fresh_datasets_and_suggest_data_pull(stack):
    for domain in ("airline", "telecom"):
        with stack.create_client(domain) as server:
            assert list(server.get("/info").json()["datasets"]) == [f"fresh-{domain}"]
    with stack.create_client("retail") as retail, stack.create_client("airline") as airline:
        info = retail.get("/info").json()
        assert (list(info["datasets"]), info["faults"]["rules"]) == (["fresh-retail"], [])
        assert airline.get("/info").json()["faults"]["rules"][0]["kind"] == "latency"
        rejection = airline.post("/episodes", json={"task_id": "0", "dataset": "tau2-airline"})
        assert "taugrid data pull tau2-airline" in rejection.json()["detail"]
        sandbox = {"mcp_url": str(retail.base_url.join("/mcp"))}
    with httpx.Client() as anonymous_client:
        assert not ToolCaller(anonymous_client, "mcp")(sandbox, "list_all_product_types", {}).error


def check_discovered_models_pass_fresh_retail(stack):
    submission = ["taugrid", "remote", "submit", "--dataset", "fresh-retail", "--num-tasks", "8", "--json"]
    metrics = json.loads(stack.run_compose("exec", "-T", "harness", *submission))
    assert (metrics["scored"], metrics["pass_hat_k"]["1"]) == (8, 1)
    assert (metrics["agent_llm"], metrics["user_llm"]) == ("hosted_vllm/agent", "hosted_vllm/user")
    assert 0 in get_rewards(
        run_evaluation(stack, dataset="fresh-retail", num_tasks=8, agent="noop", user="scripted")
    )
    with stack.create_client("retail") as retail:
        assert "taugrid_episodes_opened_total 16.0" in retail.get("/metrics").text


def check_added_datasets_run_without_restart(stack):
    if not (SHARED / "datasets").is_dir():
        pytest.skip("needs the reference data in ../shared or in TAUGRID_TEST_SHARED")
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", dereference=True) as archive:
        for name in ("tau2-airline", "tau2-telecom"):
            archive.add(SHARED / "datasets" / name, name)
    stack.run_compose("exec", "-T", "harness", "tar", "-x", "-C", "/data", stdin=buffer.getvalue())

    airline = run_evaluation(stack, dataset="tau2-airline", num_tasks=12)
    assert (get_rewards(airline), get_writing_sides(airline)) == ([1] * 12, {"agent"})
    assert {call["fault"] for episode in airline for call in episode["ledger"]} == {"latency"}
    telecom = run_evaluation(stack, dataset="tau2-telecom", num_tasks=12, agent="oracle", user="scripted")
    assert (get_rewards(telecom), get_writing_sides(telecom)) == ([1] * 12, {"agent", "user"})
    for domain in ("airline", "telecom"):
        with stack.create_client(domain) as server:
            assert "taugrid_episodes_opened_total 12.0" in server.get("/metrics").text


def check_custom_domain_runs_mounted_and_in_derived_image(stack):
    assert get_rewards(run_evaluation(stack, dataset="clinic", agent="oracle", user="scripted")) == [1] * 5
    image, _ = stack.engine.images.build(
        path=str(REPOSITORY / "examples" / "clinic"), buildargs={"TAUGRID_IMAGE": "taugrid:test"}, rm=True
    )
    try:
        command = "run --dataset clinic --agent oracle --save-to /tmp/run --json"
        output = stack.engine.containers.run(
            image.id, command, remove=True, read_only=True, tmpfs={"/tmp": ""}
        )
    finally:
        image.remove()
    assert json.loads(output)["passed"] == 5


def check_run_survives_tool_server_and_database_outages(stack):
    # Latency is injected after the commit, so most in-flight calls are committed but have no response yet.
    latency_profile = {"rules": [{"kind": "latency", "median_ms": 500}]}
    settings = {
        "dataset": "fresh-retail",
        "agent": "oracle",
        "user": "scripted",
        "num_tasks": 60,
        "faults": latency_profile,
    }
    baseline_episodes = run_evaluation(stack, **settings, max_concurrency=60)
    with stack.create_client("harness") as harness:
        run_path = submit_run(harness, **settings, max_concurrency=4, max_retries=12)
        scored = 0
        for service in ("retail", "retail-db"):
            wait_until(lambda before=scored: poll_run(harness, run_path)["scored"] > before)
            stack.get_container(service).kill()
            time.sleep(OUTAGE_SECONDS)
            scored = poll_run(harness, run_path)["scored"]
            assert scored < 60, "the run ended before the outage"
            stack.get_container(service).start()
        outage_episodes = wait_for_episodes(harness, run_path)
    assert "the database failed" in stack.run_compose("logs", "retail")
    assert get_rewards(outage_episodes) == get_rewards(baseline_episodes) == [1] * 60
    assert [episode["ledger"] for episode in outage_episodes] == [
        episode["ledger"] for episode in baseline_episodes
    ]
    assert get_writing_sides(outage_episodes) == {"agent"}


def check_stack_stops_cleanly_and_keeps_its_data(stack):
    with stack.create_client("harness") as harness, stack.create_client("retail") as retail:
        run_path = submit_run(harness, dataset="fresh-retail", agent="oracle", user="scripted", num_tasks=2)
        episodes = wait_for_episodes(harness, run_path)
        episode = retail.post("/episodes", json={"task_id": "0"}).json()
        tool_url = f"{episode['agent']['url']}/tools/list_all_product_types"
        assert httpx.post(tool_url).status_code == 200
        stack.run_compose("stop")
        statuses = {each.Service: each.ExitCode for each in stack.compose.get_containers(include_all=True)}
        assert set(statuses.values()) == {0}, statuses
        stack.run_compose("down")
        assert stack.compose.get_containers(include_all=True) == []
        stack.compose.start()
        assert wait_for_episodes(harness, run_path) == episodes
        assert httpx.post(tool_url).status_code == 200
        assert len(retail.get(f"/episodes/{episode['id']}/calls").json()) == 2
