"""Convert τ¹'s repository to dataset files.

Prompts become templates, with a `{name}` placeholder wherever the upstream code interpolates a value.
"""

import ast
import json

from taugrid.data.upstream.python_source import FileReader, Package, Scope
from taugrid.data.writer import ToolDefinition, serialize_json, serialize_tools
from taugrid_domains.kit.inputs import Json, parse_document

_TABLES = {"retail": ("orders", "products", "users"), "airline": ("flights", "reservations", "users")}
_TASK_LISTS = {
    "retail": {"test": "TASKS_TEST", "train": "TASKS_TRAIN", "dev": "TASKS_DEV"},
    "airline": {"test": "TASKS"},
}
_TASK_FIELDS = ("user_id", "actions", "instruction", "outputs")
# τ¹ does not label its tools, so the first word of the name determines the kind. The default is "write".
_KIND_BY_VERB = {
    **dict.fromkeys(("get", "find", "list", "search"), "read"),
    **dict.fromkeys(("calculate", "transfer"), "generic"),
    "think": "think",
}


def _read_text_agent_prompts(module: Scope, instruction: str) -> Json:
    agent = module["ChatReActAgent"]
    substitutions = {
        "wiki": "{policy}",
        "json.dumps(tools_info)": "{tools_json}",
        "instruction": module.get_constant(instruction),
    }
    return {
        "system": agent["__init__"].extract_template(substitutions),
        "tool_result": agent["solve"].extract_template({"obs": "{content}"}),
    }


def _read_join_separator(function: Scope, variable: str) -> str:
    match function.get_binding(variable):
        case scope, ast.Call(func=ast.Attribute(value=separator, attr="join")):
            return str(scope.evaluate_node(separator))
    raise function.build_error(f"`{variable}` is not a joined list")


def _read_few_shot_prompts(agent: Scope) -> Json:
    solve = agent["solve"]
    return {
        "system": solve.extract_template({"self.wiki": "{policy}", "few_shots": "{examples}"}),
        "example": solve.extract_template({"i + 1": "{number}", "display": "{messages_display}"}),
        "example_separator": _read_join_separator(solve, "few_shots"),
        "examples_drawn": agent["__init__"].get_parameter_default("num_few_shots"),
    }


def _read_user_system_prompt(user: Scope) -> str:
    function = user["build_system_prompt"]
    return function.extract_template(
        {"instruction_display": function.extract_template({"instruction": "{instruction}"})}
    )


def _read_role_labels(function: Scope) -> dict[str, str]:
    labels = {role: role.capitalize() for role in ("system", "user", "assistant")}
    for node in function.walk_nodes():
        match node:
            case ast.If(test=ast.Compare(comparators=[role]), body=[ast.Return(value=ast.expr() as label)]):
                labels[function.evaluate_node(role)] = function.evaluate_node(label)
    return labels


def _read_user_prompts(module: Scope) -> Json:
    system = _read_user_system_prompt(module["LLMUserSimulationEnv"])
    line_substitutions = {"map_role_label(message['role'])": "{label}", "message['content']": "{content}"}

    def read_checking_user(name: str, *checks: str) -> Json:
        check_substitutions = {"transcript": "{transcript}", "response": "{response}"}
        return {
            "system": system,
            **{check: module[check].extract_template(check_substitutions) for check in checks},
            "max_attempts": module[name]["__init__"].get_parameter_default("max_attempts"),
            "transcript_line": module["verify"].extract_template(line_substitutions),
            "labels": _read_role_labels(module["map_role_label"]),
        }

    return {
        "llm": {"system": system},
        "react": {"system": _read_user_system_prompt(module["ReactUserSimulationEnv"])},
        "verify": read_checking_user("VerifyUserSimulationEnv", "verify"),
        "reflection": read_checking_user("ReflectionUserSimulationEnv", "verify", "reflect"),
    }


def _read_greeting(users: Scope) -> str:
    reset = users["LLMUserSimulationEnv"]["reset"]
    initial_messages = reset.get_constant(
        "self.messages", {"self.build_system_prompt(instruction=instruction)": ""}
    )
    return str(initial_messages[-1]["content"])


def _read_stop_tokens(step: Scope) -> list[str]:
    return [
        step.evaluate_node(node.left)
        for node in step.walk_nodes()
        if isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]) == "observation"
    ]


def _read_prompts(package: Package, domain: str) -> Json:
    text_agents = package.load_module("agents/chat_react_agent.py")
    users = package.load_module("envs/user.py")
    step = package.load_module("envs/base.py")["Env"]["step"]
    environment = package.load_module(f"envs/{domain}/env.py")[f"Mock{domain.title()}DomainEnv"]
    return {
        "agent": {
            "tool-calling": {"system": "{policy}"},
            "act": _read_text_agent_prompts(text_agents, "ACT_INSTRUCTION"),
            "react": _read_text_agent_prompts(text_agents, "REACT_INSTRUCTION"),
            "few-shot": _read_few_shot_prompts(
                package.load_module("agents/few_shot_agent.py")["FewShotToolCallingAgent"]
            ),
        },
        "user": _read_user_prompts(users),
        "first_greeting": _read_greeting(users),
        "stop_tokens": _read_stop_tokens(step),
        "respond_action": package.load_module("types.py").get_constant("RESPOND_ACTION_NAME"),
        "terminate_tools": environment["__init__"].get_constant("self.terminate_tools"),
        "unknown_tool": step.extract_template({"action.name": "{name}"}),
        "rules": package.load_module(f"envs/{domain}/rules.py").get_constant("RULES"),
    }


def _read_database(read_file: FileReader, directory: str, domain: str) -> bytes:
    paths = {table: f"{directory}/data/{table}.json" for table in _TABLES[domain]}
    tables = {table: parse_document(read_file(path), path) for table, path in paths.items()}
    return (json.dumps(tables, separators=(",", ":")) + "\n").encode()


def _read_tasks(module: Scope, variable: str, split: str) -> list[Json]:
    prefix = "" if split == "test" else f"{split}-"
    return [
        {"id": f"{prefix}{index}"} | {field: task[field] for field in _TASK_FIELDS}
        for index, task in enumerate(module.get_constant(variable))
    ]


def _read_tool(definition: Scope) -> ToolDefinition:
    schema = definition["get_info"].get_return_value()
    kind = _KIND_BY_VERB.get(schema["function"]["name"].split("_")[0], "write")
    return ToolDefinition(schema, kind, mutates_state=kind == "write")


def _read_tools(module: Scope) -> list[ToolDefinition]:
    scope, tool_list = module.get_binding("ALL_TOOLS")
    if not isinstance(tool_list, ast.List):
        raise scope.build_unsupported_error(tool_list)
    return [_read_tool(scope[ast.unparse(name)]) for name in tool_list.elts]


def convert_dataset(read_file: FileReader, domain: str) -> dict[str, bytes]:
    """Return the dataset files of `domain`, by file name."""
    package = Package(read_file, "tau_bench")
    directory = package.get_path(f"envs/{domain}")
    splits = {
        split: _read_tasks(package.load_module(f"envs/{domain}/tasks_{split}.py"), variable, split)
        for split, variable in _TASK_LISTS[domain].items()
    }
    return {
        "db.json": _read_database(read_file, directory, domain),
        "policy.md": read_file(f"{directory}/wiki.md"),
        "few_shot.jsonl": read_file(f"few_shot_data/Mock{domain.title()}DomainEnv-few_shot.jsonl"),
        "tasks.json": serialize_json([task for tasks in splits.values() for task in tasks]),
        "split_tasks.json": serialize_json(
            {split: [task["id"] for task in splits[split]] for split in splits}
        ),
        "tools.json": serialize_tools(_read_tools(package.load_module(f"envs/{domain}/tools/__init__.py"))),
        "prompts.json": serialize_json(_read_prompts(package, domain)),
    }
