import json

import pytest

from support.callers import ToolCaller
from support.servers import TOKEN
from support.todo_list import CREATE, CREATED, DISMISS, LIST, TODO_LIST


def test_every_control_route_rejects_missing_wrong_or_side_credentials(server, client, episode):
    routes = [
        (method, path.replace("{episode_id}", episode["id"]))
        for path, methods in client.get(f"{server.url}/openapi.json").json()["paths"].items()
        for method in methods
        if not path.startswith(("/sides/", "/healthz", "/metrics"))
    ]
    assert len(routes) >= 6
    keys = [episode[side]["url"].rsplit("/", 1)[1] for side in ("agent", "user")]
    wrong_credentials = [
        "Bearer",
        f"Basic {TOKEN}",
        *(f"Bearer {token}" for token in [TOKEN[:-1], "é", *keys]),
    ]
    for method, path in routes:
        for headers in [{}, *({"Authorization": value.encode()} for value in wrong_credentials)]:
            for body in (b'{"task_id": "repot"}', b"{broken"):
                headers["Content-Type"] = "application/json"
                response = client.request(method, server.url + path, headers=headers, content=body)
                assert response.status_code == 401, (method, path, headers, body)
    assert server.get_ledger(episode) == []


def test_side_urls_are_absolute_and_unique(server, episode):
    other = server.open_episode("repot")
    urls = [opened[side]["url"] for opened in (episode, other) for side in ("agent", "user")]
    assert len(set(urls)) == 4
    assert all(url.startswith(server.url) and episode["id"] not in url for url in urls)
    assert episode["agent"]["mcp_url"].startswith(server.url)


def test_outcome_has_changes_expected_changes_and_assertions(server, call, episode):
    before = server.get_outcome(episode)
    assert (before["changes"], before["assertions"]) == ({}, [False])
    assert before["expected"]["tasks"] == {"task_2": json.loads(CREATED)}
    call(episode["agent"], *CREATE)
    after = server.get_outcome(episode)
    assert (after["changes"], after["assertions"], after["differences"]) == (before["expected"], [True], [])


def test_ledger_lists_calls_in_order(server, call, episode):
    call(episode["agent"], *LIST)
    call(episode["agent"], *CREATE, key="a")
    call(episode["agent"], "create_task", {"user_id": "bo", "title": "Nap"})
    call(episode["user"], *DISMISS)
    ledger = server.get_ledger(episode)
    assert [(entry["side"], entry["tool"], entry["committed"], entry["error"]) for entry in ledger] == [
        ("agent", "get_users", False, False),
        ("agent", "create_task", True, False),
        ("agent", "create_task", False, True),
        ("user", "dismiss_notification", True, False),
    ]
    assert {"arguments": CREATE[1], "content": CREATED, "fault": None, "key": "a"}.items() <= ledger[
        1
    ].items()
    assert server.control.get(f"/episodes/{episode['id']}/calls?key=a").json() == [ledger[1]]


def test_deleted_episode_is_not_found_on_any_route(server, call, episode):
    path = f"/episodes/{episode['id']}"
    assert server.control.delete(path).status_code == 204
    assert call(episode["agent"], *LIST).status == 404
    for method, suffix in [("GET", "/outcome"), ("GET", "/calls"), ("PUT", "/faults"), ("DELETE", "")]:
        assert server.control.request(method, path + suffix, json="slow").status_code == 404


def test_dataset_is_selected_by_name_or_fingerprint(server):
    assert server.control.get("/info").json()["datasets"] == {TODO_LIST.name: TODO_LIST.fingerprint}
    assert server.open_episode("repot", dataset=TODO_LIST.name) != server.open_episode(
        "repot", dataset=TODO_LIST.fingerprint
    )


def test_request_can_include_custom_task(server, client):
    actions = [{"requestor": "user", "name": DISMISS[0], "arguments": DISMISS[1]}]
    task = {"user_scenario": {"instructions": "Hush."}, "evaluation_criteria": {"actions": actions}}
    episode = server.open_episode("custom", task=task, solo=True)
    ToolCaller(client, "http")(episode["agent"], *DISMISS)
    outcome = server.get_outcome(episode)
    assert outcome["changes"] == outcome["expected"] != {}


def build_task_option(**fields):
    return {"task": {"user_scenario": {"instructions": ""}, **fields}}


def build_faults_option(**settings):
    return {"faults": {"rules": [settings]}}


@pytest.mark.parametrize(
    ("options", "status", "expected_message"),
    [
        ({"task_id": "nope"}, 404, 'no task "nope"'),
        ({"task_id": "\ud800"}, 422, "not JSON"),
        ({"task_id": None}, 422, "task_id"),
        ({"dataset": "fresh-mok"}, 404, 'Did you mean "fresh-mock"?'),
        ({"trail": 1}, 422, "trail"),
        ({"seed": "many"}, 422, "seed"),
        ({"faults": "flakey"}, 422, 'Did you mean "flaky"?'),
        ({"faults": "/etc/hostname"}, 422, "no preset"),
        ({"faults": [1]}, 422, "faults"),
        (build_faults_option(kind="timeout", tools=["create_tsk"]), 422, 'Did you mean "create_task"?'),
        (build_faults_option(kind="timeout", limit=10**30), 422, "limit"),
        (build_faults_option(kind="schema_drift", rename={"name": "\ud800"}), 422, "not JSON"),
        ({"task": {"user_scenario": 3}}, 422, "user_scenario"),
        (build_task_option(note="\ud800"), 422, "not JSON"),
        (build_task_option(note=10**30), 422, "too large"),
        (
            build_task_option(initial_state={"initialization_data": {"agent_data": {"users": 3}}}),
            422,
            "users",
        ),
    ],
)
def test_invalid_request_error_names_its_cause(server, options, status, expected_message):
    body = json.dumps({"task_id": "repot"} | options)
    response = server.control.post("/episodes", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert expected_message in response.json()["detail"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b"\xff\xfe", b"[" * 100_000], ids=range(6))
def test_non_object_body_is_rejected(server, episode, body):
    for method, path in [("POST", "/episodes"), ("PUT", f"/episodes/{episode['id']}/faults")]:
        headers = {"Content-Type": "application/json"}
        assert server.control.request(method, path, content=body, headers=headers).status_code in (400, 422)


def test_json_body_is_accepted_with_form_content_type(server):
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    opened = server.control.post("/episodes", content=b'{"task_id": "repot"}', headers=form_headers)
    assert opened.status_code == 201
    changed = server.control.put(f"/episodes/{opened.json()['id']}/faults", content=b'"slow"')
    assert changed.json()["rules"][0]["kind"] == "latency"


@pytest.mark.parametrize("name", ["nope", "%00", "%ff", "x" * 5000], ids=range(4))
def test_unknown_episode_is_not_found(server, name):
    assert server.control.get(f"/episodes/{name}/outcome").status_code == 404
    assert server.control.delete(f"/episodes/{name}").status_code == 404
