"""Write the small shop as a dataset directory with custom tasks."""

import json

from support.small_shop import TASK, build_cancel_call, create_shop_executor

CANCEL = build_cancel_call()
LOOK_UP = ("get_order_details", {"order_id": "#pending"})
STOP = "###STOP###"


def build_shop_task(*reference_calls, id="0", **criteria):
    actions = [{"name": name, "arguments": arguments} for name, arguments in reference_calls]
    return TASK | {"id": id, "evaluation_criteria": {"actions": actions, **criteria}}


def write_shop(directory, *tasks, edition="fresh"):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in create_shop_executor(edition).dataset.files.items():
        if name != "split_tasks.json":
            (directory / name).write_bytes(content)
    (directory / "tasks.json").write_text(json.dumps(tasks or [build_shop_task(CANCEL)]))
    return directory
