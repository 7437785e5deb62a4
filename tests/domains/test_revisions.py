"""A change in a built-in domain's behavior must increment its `revision`, or a resume would not notice it."""

import copy
import hashlib
import json
from collections import defaultdict
from random import Random

import pytest

from support.todo_list import COMPLETE, DISMISS, TODO_LIST
from taugrid_domains.kit import Refusal
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.domain import list_built_in_domains
from taugrid_domains.kit.editions import Rules
from taugrid_domains.kit.generation import generate
from taugrid_domains.kit.registry import load_domain
from taugrid_domains.kit.runtime.environment import TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.kit.state import merge_writes

# Domain → revision → digest. Add an entry for each new revision. Replace one only if the corpus has changed.
DIGESTS = {
    "airline": {1: "4810597e4a006393"},
    "mock": {1: "e14ea796a6fef2c3"},
    "retail": {1: "c2a2f487d0a01fc5"},
    "telecom": {1: "b0024668a138e969"},
}
TAU1_DOMAINS = ("airline", "retail")
WRONG_VALUES = [None, True, 2, 2.5, "2", "", [], ["James"], {"a": 1}]
# For parameters that no reference action has.
EXTRA_VALUES = {
    "expression": ["1 + 2 * 3", "1 / 0", "x"],
    "mode": ["3g_only"],
    "apn_settings": [{"apn_name": "broken"}, {"mms_port": "80"}],
    "app_name": ["messaging"],
    "limit": [1],
    **{name: [value] for _, arguments in (COMPLETE, DISMISS) for name, value in arguments.items()},
}


def collect_values(value, value_pool):
    """Index the scalar fields in `value` by name, as candidates for the parameters of that name."""
    for name, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, dict | list):
            collect_values(child, value_pool)
        elif isinstance(name, str):
            value_pool[name].append(child)


def corrupt_value(rng, value):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.3:
        return rng.choice([*WRONG_VALUES, json.dumps(value)])
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = corrupt_value(rng, value[key])
    return value


def build_calls(rng, task, tools, value_pool):
    """The task's reference calls and calls of other tools on the same records, some of them corrupted."""
    calls = [(action.name, action.arguments) for action in task.actions]
    reference_values = {name: value for _, arguments in calls for name, value in arguments.items()}
    for name in rng.sample(sorted(tools), min(12, len(tools))):
        arguments = {
            parameter: reference_values[parameter]
            if parameter in reference_values
            else rng.choice(value_pool[parameter] or ["text"])
            for parameter in tools[name].parameters
        }
        calls.append((name, arguments))
    corpus = []
    for name, arguments in [*calls, *calls[: len(task.actions)]]:
        if rng.random() < 0.3 and isinstance(corrupted := corrupt_value(rng, arguments), dict):
            corpus.append((name, corrupted))
        corpus.append((name, arguments))
    return corpus


def is_domain_error_text(executor, tool, arguments, state, rules):
    """Whether the domain defines the error's text. Python and pydantic messages vary by version."""
    try:
        executor.run_tool(tool, arguments, state, rules)
    except Refusal as refusal:
        return "problem" not in refusal.fields
    except Exception:
        return False
    return False


def compute_digest(name):
    dataset = TODO_LIST if name == "mock" else generate(name, num_tasks=40)
    domain = load_domain(name)
    tools = domain.agent.tools | domain.user.tools
    value_pool = defaultdict(list, copy.deepcopy(EXTRA_VALUES))
    collect_values(dataset.load_databases(), value_pool)
    for task in dataset.tasks.values():
        for action in task.actions:
            for parameter, value in action.arguments.items():
                value_pool[parameter] = [*value_pool[parameter][-20:], value]
    tasks = list(dataset.tasks.values()) * (40 // len(dataset.tasks))
    digest, succeeded_tools = hashlib.sha256(), set()
    editions = ["tau2", *(["tau1"] if name in TAU1_DOMAINS else [])]
    for rules in [
        Rules("fresh"),
        *(Rules(edition, corrected) for edition in editions for corrected in (False, True)),
    ]:
        manifest = json.dumps({"name": name, "domain": name, "edition": rules.edition}).encode()
        executor, rng = ToolExecutor(Dataset({**dataset.files, "dataset.json": manifest}, name)), Random(0)
        for task in tasks:
            environment, writes = TaskEnvironment(executor, task), {}
            for tool_name, arguments in build_calls(rng, task, tools, value_pool):
                tool, state = tools[tool_name], merge_writes(environment.initial_writes, writes)
                output = executor.call_tool(tool, arguments, state, rules)
                assert output.exception is None
                has_stable_text = not output.error or is_domain_error_text(
                    executor, tool, arguments, state, rules
                )
                observed = [output.error, output.writes, has_stable_text and output.content]
                digest.update(json.dumps(observed, sort_keys=True).encode())
                writes = merge_writes(writes, output.writes)
                succeeded_tools.update([] if output.error else [tool_name])
            outcome = environment.compute_outcome(writes, [])
            digest.update(json.dumps([outcome.assertions, not outcome.differences]).encode())
    assert succeeded_tools == set(tools), (
        "add arguments to EXTRA_VALUES, so that every tool succeeds at least once"
    )
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("name", list_built_in_domains())
def test_domain_behavior_matches_its_revision(name):
    revision, digest = load_domain(name).revision, compute_digest(name)
    assert DIGESTS[name].get(revision) == digest, (
        f"the {name} domain does not behave as its revision {revision} did. If that is intended, increment "
        f"`revision` in its DOMAIN and add the digest {digest} for the new revision."
    )
