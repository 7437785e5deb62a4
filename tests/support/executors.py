"""Local episodes on small handwritten databases, and Hypothesis strategies for tool arguments."""

from hypothesis import strategies as st

from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import pack
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.kit.tasks import Task

_SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=6), st.just("\ud800")
)
ARBITRARY_JSON = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
_NUMBERS = [1, 2, 0, -1, 2.0, 100, 10**15, -(10**15)]


def create_executor(domain, db, edition):
    files = dict(pack(domain, db=db, tasks=[], splits={}, policy="").files)
    files["dataset.json"] = files["dataset.json"].replace(b'"fresh"', f'"{edition}"'.encode())
    return ToolExecutor(Dataset(files, "tiny"))


def create_local_episode(executor, *, set_up=(), data=None, actions=(), assertions=()):
    """Create an episode. `set_up`, `actions` and `assertions` hold (side, name, arguments) tuples."""

    def get_requestor(side):
        return "user" if side == "user" else "assistant"

    def build_helper_calls(calls):
        return [
            {"env_type": get_requestor(side), "func_name": name, "arguments": arguments}
            for side, name, arguments in calls
        ]

    reference_actions = [
        {"requestor": get_requestor(side), "name": name, "arguments": arguments}
        for side, name, arguments in actions
    ]
    task = {
        "id": "tiny",
        "user_scenario": {"instructions": ""},
        "initial_state": {"initialization_data": data, "initialization_actions": build_helper_calls(set_up)},
        "evaluation_criteria": {
            "actions": reference_actions,
            "env_assertions": build_helper_calls(assertions),
        },
    }
    return LocalEpisode(TaskEnvironment(executor, Task.model_validate(task)))


def _draw_value(draw, schema, definitions, known_values, name):
    """Draw a value that matches `schema`, preferring `known_values`, or occasionally arbitrary JSON."""
    if draw(st.integers(0, 24)) == 24:
        return draw(ARBITRARY_JSON)
    while "$ref" in schema or "anyOf" in schema:
        schema = definitions[schema["$ref"].split("/")[-1]] if "$ref" in schema else schema["anyOf"][0]
    if "enum" in schema:
        return draw(st.sampled_from(schema["enum"]))
    if schema["type"] == "object":
        return {
            field: _draw_value(draw, child, definitions, known_values, field)
            for field, child in schema["properties"].items()
            if field in schema.get("required", []) or draw(st.booleans())
        }
    if schema["type"] == "array":
        length = draw(st.sampled_from([1, 2, 0]))
        return [_draw_value(draw, schema["items"], definitions, known_values, name) for _ in range(length)]
    values_by_type = {
        "string": ["text", ""],
        "boolean": [True, False],
        "integer": _NUMBERS,
        "number": [*_NUMBERS, 0.1],
    }
    return draw(st.sampled_from(known_values.get(name, values_by_type[schema["type"]])))


def assert_handles_any_arguments(episode, side, tool, draw, known):
    """Call a tool three times with drawn arguments. `known` has likely values by argument name."""
    schema = episode.environment.tools[side][tool].build_schema()["function"]["parameters"]
    for _ in range(3):
        arguments = _draw_value(draw, schema, schema.get("$defs", {}), known, tool)
        output = episode.call_tool(
            side, tool, arguments if isinstance(arguments, dict) else {"junk": arguments}
        )
        assert output.content.startswith("Error: ") == output.error
        assert not (output.error and output.writes and episode.environment.executor.checks_types)
        assert output.exception is None
        assert output.content.encode()
    episode.compute_outcome()
