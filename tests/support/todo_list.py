"""A small dataset with tools on both sides, and a write that can be applied twice."""

from taugrid_domains.kit.generation import pack
from taugrid_domains.mock import DOMAIN

SCENARIO = "You want the fern repotted."
CREATE = "create_task", {"user_id": "ada", "title": "Repot"}
COMPLETE = "update_task_status", {"task_id": "task_1", "status": "completed"}
LIST = "get_users", {}
TRANSFER = "transfer_to_human_agents", {"summary": "Help"}
DISMISS = "dismiss_notification", {"notification_id": "n1"}
NOTIFICATIONS = "check_notifications", {}

CREATED = '{"task_id": "task_2", "title": "Repot", "description": null, "status": "pending"}'

TODO_LIST = pack(
    DOMAIN,
    db={
        "tasks": {"task_1": {"task_id": "task_1", "title": "Water the fern", "status": "pending"}},
        "users": {"ada": {"user_id": "ada", "name": "Ada", "tasks": ["task_1"]}},
        "notifications": {"n1": {"notification_id": "n1", "message": "The fern is dry"}},
    },
    tasks=[
        {
            "id": "repot",
            "user_scenario": {"instructions": SCENARIO},
            "evaluation_criteria": {
                "actions": [{"name": CREATE[0], "arguments": CREATE[1]}],
                "env_assertions": [
                    {
                        "env_type": "assistant",
                        "func_name": "assert_number_of_tasks",
                        "arguments": {"user_id": "ada", "expected_number": 2},
                    }
                ],
            },
        }
    ],
    splits={"base": ["repot"]},
    policy="Keep the list tidy.",
)


def write_todo_list(directory):
    directory.mkdir()
    for name, content in TODO_LIST.files.items():
        (directory / name).write_bytes(content)
    return directory


def count_added_tasks(server, episode):
    return len(server.get_outcome(episode)["changes"].get("tasks", {}).keys() - {"task_1"})
