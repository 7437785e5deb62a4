import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.executors import assert_handles_any_arguments, create_executor, create_local_episode
from taugrid_domains.mock import DOMAIN

EXECUTOR = create_executor(
    DOMAIN,
    {
        "tasks": {"task_1": {"task_id": "task_1", "title": "Water the fern", "status": "pending"}},
        "users": {"ada": {"user_id": "ada", "name": "Ada", "tasks": ["task_1"]}},
        "notifications": {"n1": {"notification_id": "n1", "message": "The fern is dry"}},
    },
    "tau2",
)


def test_create_task_appends_to_the_owners_task_list():
    episode = create_local_episode(
        EXECUTOR, assertions=[("agent", "assert_number_of_tasks", {"user_id": "ada", "expected_number": 2})]
    )
    created = episode.call_tool("agent", "create_task", {"user_id": "ada", "title": "Repot"})
    assert (
        created.content == '{"task_id": "task_2", "title": "Repot", "description": null, "status": "pending"}'
    )
    assert json.loads(episode.call_tool("agent", "get_users", {}).content)[0]["tasks"] == ["task_1", "task_2"]
    outcome = episode.compute_outcome()
    assert (outcome.idle.assertions, outcome.assertions) == ([False], [True])


def test_assertion_on_a_missing_record_fails_without_raising():
    assertions = [
        ("agent", "assert_task_status", {"task_id": task_id, "expected_status": "completed"})
        for task_id in ("task_1", "task_9")
    ]
    episode = create_local_episode(EXECUTOR, assertions=assertions)
    episode.call_tool("agent", "update_task_status", {"task_id": "task_1", "status": "completed"})
    assert episode.compute_outcome().assertions == [True, False]


def test_user_tools_work_with_initialization_data():
    episode = create_local_episode(
        EXECUTOR,
        data={"agent_data": {"tasks": {"task_1": {"title": "Mist the fern"}}}},
        set_up=[("user", "add_notification", {"notification_id": "n2", "message": "Renamed"})],
        assertions=[
            ("user", "assert_notification_status", {"notification_id": "n2", "expected_status": "read"})
        ],
    )
    episode.call_tool("user", "dismiss_notification", {"notification_id": "n2"})
    notifications = json.loads(episode.call_tool("user", "check_notifications", {}).content)
    assert [notification["status"] for notification in notifications] == ["unread", "read"]
    assert episode.compute_outcome().assertions == [True]


def test_lone_surrogate_is_rejected_and_not_echoed():
    output = create_local_episode(EXECUTOR).call_tool(
        "agent", "create_task", {"user_id": "\ud800", "title": "Repot"}
    )
    assert output.content == "Error: Invalid arguments for create_task: text must be valid Unicode"


@pytest.mark.parametrize(
    ("side", "tool"), [(side, tool) for side in ("agent", "user") for tool in DOMAIN.get_toolkit(side).tools]
)
@given(data=st.data())
def test_tool_handles_arbitrary_arguments(side, tool, data):
    known_values = {
        "user_id": ["ada", "bo"],
        "task_id": ["task_1", "task_9"],
        "notification_id": ["n1", "n9"],
    }
    assert_handles_any_arguments(create_local_episode(EXECUTOR), side, tool, data.draw, known_values)
