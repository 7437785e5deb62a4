"""A to-do dataset in any edition, and helpers that read an episode's transcript."""

import json

from taugrid.schema.messages import Result, Turn
from taugrid_domains.kit.generation import pack
from taugrid_domains.mock import DOMAIN

STOP = "###STOP###"
POLICY = "Be kind {and} quick."
READ = ("get_users", {})
CREATE = ("create_task", {"user_id": "ada", "title": "Repot"})
FINISH = ("update_task_status", {"task_id": "task_1", "status": "completed"})
EDITIONS = ("fresh", "tau2", "tau1")

_DB = {
    "tasks": {"task_1": {"task_id": "task_1", "title": "Water the fern", "status": "pending"}},
    "users": {"ada": {"user_id": "ada", "name": "Ada", "tasks": ["task_1"]}},
    "notifications": {"n1": {"notification_id": "n1", "message": "The fern is dry"}},
}


def build_task(task_id="0", actions=(CREATE,), facts=(), **fields):
    criteria = {
        "actions": [{"name": name, "arguments": arguments} for name, arguments in actions],
        "communicate_info": list(facts),
    }
    return {
        "id": task_id,
        "user_scenario": {"instructions": "You want a secret task."},
        "ticket": "Ada wants a task called Repot.",
        "evaluation_criteria": criteria,
    } | fields


def write_todo_dataset(parent, edition="fresh", tasks=None):
    """Write the dataset, and return its directory."""
    tasks = tasks or [build_task()]
    splits = {"base": [task["id"] for task in tasks]}
    files = pack(DOMAIN, db=_DB, tasks=tasks, splits=splits, policy=POLICY).files
    manifest = json.dumps({"name": "todo", "domain": "mock", "edition": edition}).encode()
    directory = parent / f"todo-{edition}"
    directory.mkdir(exist_ok=True)
    for name, content in (files | {"dataset.json": manifest}).items():
        (directory / name).write_bytes(content)
    return directory


def format_text_action(name, arguments):
    return f"Action:\n{json.dumps({'name': name, 'arguments': arguments})}"


def format_text_response(content):
    return format_text_action("respond", {"content": content})


def get_turns(episode, side="agent"):
    return [
        message
        for message in episode.transcript
        if isinstance(message, Turn) and message.side == side and not message.given
    ]


def get_tool_results(episode):
    return [message for message in episode.transcript if isinstance(message, Result)]
