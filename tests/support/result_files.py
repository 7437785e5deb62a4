"""Small results files in τ¹'s and τ²'s formats, for the small shop dataset."""

import gzip
import json

from support.small_shop import build_cancel_call, create_shop_executor

STOP = "###STOP###"
CANCEL, CANCELLATION = build_cancel_call()
POLICY = "# Retail agent policy\n\nBe kind.\n"
ACT = f'{POLICY}\n#Available tools\n[]\n# Instruction\nWrite:\n\nAction:\n{{"name": ...}}'
REACT = ACT.replace("Action:", "Thought:\n<one line>\nAction:")


def save_json(path, content):
    """Write `content` as JSON, or as JSON Lines for a .jsonl `path`. A .gz `path` is compressed."""
    lines = content if ".jsonl" in path.suffixes else [content]
    data = "\n".join(json.dumps(line) for line in lines).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_shop_dataset(parent, edition, tasks):
    """Write the small shop as the retail dataset of `edition`, and return its directory."""
    directory = parent / f"{edition}-retail"
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in create_shop_executor(edition).dataset.files.items():
        (directory / name).write_bytes(data)
    save_json(directory / "dataset.json", {"name": directory.name, "domain": "retail", "edition": edition})
    save_json(directory / "tasks.json", tasks)
    save_json(directory / "split_tasks.json", {"base": [task["id"] for task in tasks]})
    return directory


def build_user_message(text):
    return {"role": "user", "content": text}


def build_agent_message(text):
    return {"role": "assistant", "content": text}


def build_tau1_task(outputs=(), **fields):
    actions = [{"name": CANCEL, "kwargs": CANCELLATION}]
    return {
        "user_id": "ada",
        "actions": actions,
        "instruction": "Cancel.",
        "outputs": list(outputs),
        **fields,
    }


def build_tau1_call(name=CANCEL, arguments=CANCELLATION, result="{}"):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "name": name, "content": result},
    ]


def build_text_action(name, arguments, before=""):
    return build_agent_message(f"{before}Action:\n{json.dumps({'name': name, 'arguments': arguments})}")


def build_tau1_episode(middle, reward=1.0, *, task_id=0, trial=0, prompt=POLICY, task=None, graded=True):
    grading = {"reward": reward, "info": {"r_actions": reward, "gt_data_hash": ""}} if graded else None
    return {
        "task_id": task_id,
        "trial": trial,
        "reward": reward,
        "info": {"task": task or build_tau1_task(), "reward_info": grading},
        "traj": [{"role": "system", "content": prompt}, build_user_message("Cancel my order."), *middle],
    }


def build_tau1_crash(error="boom", task_id=0):
    return {
        "task_id": task_id,
        "trial": 0,
        "reward": 0.0,
        "info": {"error": error, "traceback": ""},
        "traj": [],
    }


def build_tau2_task(task_id="0", **criteria):
    actions = [{"action_id": "a", "name": CANCEL, "arguments": CANCELLATION}]
    return {
        "id": task_id,
        "user_scenario": {"instructions": "Cancel."},
        "evaluation_criteria": {"actions": actions, **criteria},
    }


def build_tau2_call(name=CANCEL, arguments=CANCELLATION, side="assistant"):
    call = {"id": "c1", "name": name, "arguments": arguments, "requestor": side}
    return [
        {"role": side, "content": None, "tool_calls": [call]},
        {"role": "tool", "id": "c1", "content": "{}", "requestor": side, "error": False},
    ]


def build_simulation(
    middle=(), reward=1.0, *, task_id="0", trial=0, ending="user_stop", said="Done.", **grading
):
    return {
        "id": f"s-{task_id}-{trial}",
        "task_id": task_id,
        "trial": trial,
        "termination_reason": ending,
        "reward_info": None if reward is None else {"reward": reward, "reward_basis": ["DB"], **grading},
        "messages": [
            build_agent_message("Hi!"),
            build_user_message("Cancel my order."),
            *middle,
            build_agent_message(said),
            build_user_message(STOP),
        ],
    }


def build_tau2_results(
    simulations, tasks=None, *, trials=1, domain="retail", agent_implementation="llm_agent", **llm_args
):
    return {
        "info": {
            "num_trials": trials,
            "agent_info": {"implementation": agent_implementation, "llm": "some-model", "llm_args": llm_args},
            "user_info": {"implementation": "user_simulator", "llm": "other-model"},
            "environment_info": {"domain_name": domain, "policy": POLICY},
        },
        "tasks": tasks or [build_tau2_task()],
        "simulations": simulations,
    }
