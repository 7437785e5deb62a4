"""Convert τ²'s repository to dataset files.

Tool schemas are derived from signatures and docstrings. Prompts become templates, with a `{name}` placeholder
wherever the upstream code interpolates a value.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import docstring_parser
from pydantic import Field, create_model

from taugrid.data.upstream.python_source import FileReader, MissingFileError, Package, Scope
from taugrid.data.upstream.type_builder import TypeBuilder
from taugrid.data.writer import ToolDefinition, serialize_json, serialize_tools
from taugrid_domains.kit.dataset import render_template
from taugrid_domains.kit.inputs import Json, decode_text

_DATA_FILES = {
    "retail": ("db.json", "policy.md"),
    "airline": ("db.json", "policy.md"),
    "mock": ("db.json", "user_db.json", "policy.md", "policy_solo.md"),
    "telecom": (
        "db.toml",
        "user_db.toml",
        "main_policy.md",
        "main_policy_solo.md",
        "tech_support_manual.md",
        "tech_support_workflow.md",
        "tech_support_workflow_solo.md",
    ),
}
_DOMAINS_WITH_USER_TOOLS = ("mock", "telecom")
# Earlier releases of τ² have no splits, and no user state or user tools in the mock domain.
_OPTIONAL_FILES = ("split_tasks.json", "mock/user_db.json", "mock/user_tools.py")


def _build_function_schema(function: Scope, name: str) -> Json:
    docstring = docstring_parser.parse(ast.get_docstring(function.node, clean=False) or "")
    parameter_docs = {parameter.arg_name: parameter for parameter in docstring.params}
    type_builder = TypeBuilder()
    fields: dict[str, Any] = {}
    for parameter, default in function.list_parameters():
        if parameter.arg == "self":
            continue
        parameter_doc = parameter_docs.get(parameter.arg)
        annotation = parameter.annotation or ast.Constant(
            (parameter_doc and parameter_doc.type_name) or "Any"
        )
        field = Field(
            type_builder.evaluate_default(function, default),
            description=parameter_doc.description if parameter_doc else None,
        )
        fields[parameter.arg] = (type_builder.build_type(function, annotation), field)
    description = "\n\n".join(filter(None, (docstring.short_description, docstring.long_description)))
    parameters = create_model("parameters", **fields).model_json_schema()
    return {
        "type": "function",
        "function": {"name": name, "description": description or name, "parameters": parameters},
    }


def _read_tool(function: Scope, name: str, decorator: ast.Call) -> ToolDefinition:
    options = dict(zip(("tool_type", "mutates_state"), decorator.args, strict=False))
    options |= {str(keyword.arg): keyword.value for keyword in decorator.keywords}
    kind = ast.unparse(options["tool_type"]).split(".")[-1].lower() if "tool_type" in options else "read"
    mutates = function.evaluate_node(options["mutates_state"]) if "mutates_state" in options else None
    return ToolDefinition(
        _build_function_schema(function, name), kind, kind == "write" if mutates is None else mutates
    )


def _read_tools(module: Scope) -> list[ToolDefinition]:
    """Return the methods decorated with `@is_tool(...)`, in source order."""
    tools = [
        _read_tool(module.enter_definition(method), method.name, decorator)
        for toolkit in module.node.body
        if isinstance(toolkit, ast.ClassDef)
        for method in toolkit.body
        if isinstance(method, ast.FunctionDef)
        for decorator in method.decorator_list
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func) == "is_tool"
    ]
    if not tools:
        raise module.build_error("no method is marked `@is_tool(...)`")
    return tools


def _read_agent_system_prompt(module: Scope, template_name: str, instruction_name: str, **values: str) -> str:
    return render_template(
        module.get_constant(template_name),
        agent_instruction=render_template(module.get_constant(instruction_name), **values),
    )


def _read_solo_prompts(module: Scope) -> Json:
    agent = module["LLMSoloAgent"]
    name, token = agent.get_constant("STOP_FUNCTION_NAME"), agent.get_constant("STOP_TOKEN")
    return {
        "system": _read_agent_system_prompt(
            module, "SYSTEM_PROMPT_SOLO", "AGENT_SOLO_INSTRUCTION", stop_function_name=name, stop_token=token
        ),
        "stop_tool": _build_function_schema(agent["add_stop_tool"][name], name),
        "stop_token": token,
        "tool_choice": "required",
    }


def _read_step_templates(function: Scope, substitutions: dict[str, str]) -> dict[str, str]:
    """Return the template that `function` builds in the branch for each requestor."""
    templates = {}
    for node in function.walk_nodes():
        match node:
            case ast.If(test=ast.Compare(comparators=[requestor]), body=body):
                templates[function.evaluate_node(requestor)] = function.enter_definition(
                    ast.Module(body, [])
                ).extract_template(substitutions)
    return {requestor: templates[requestor] for requestor in ("assistant", "user")}


def _read_ground_truth_prompts(module: Scope) -> Json:
    agent = module["LLMGTAgent"]
    step_function = agent["make_agent_instructions_from_action"]
    step_expression = (
        "self.make_agent_instructions_from_action("
        "action=action, include_function_args=self.provide_function_args)"
    )
    return {
        "system": _read_agent_system_prompt(module, "SYSTEM_PROMPT_GT", "AGENT_GT_INSTRUCTION"),
        "step_line": agent["make_agent_instructions_from_actions"].extract_template(
            {"i + 1": "{number}", step_expression: "{step}"}
        ),
        "step": _read_step_templates(step_function, {"action.get_func_format()": "{call}"}),
        "step_without_arguments": _read_step_templates(step_function, {"action.name": "{name}"}),
    }


def _read_user_prompts(read_file: FileReader, package: Package) -> Json:
    def read_guidelines(stem: str) -> str:
        path = f"data/tau2/user_simulator/{stem}.md"
        return decode_text(read_file(path), path)

    template = package.load_module("user/user_simulator.py").get_constant("SYSTEM_PROMPT")
    return {
        # Before τ² 1.0 the placeholder has the shorter name.
        "system": render_template(
            template, global_user_sim_guidelines="{global_user_sim_guidelines_with_persona}"
        ),
        "guidelines": read_guidelines("simulation_guidelines"),
        "guidelines_with_tools": read_guidelines("simulation_guidelines_tools"),
    }


def _read_judge_prompts(package: Package) -> Json:
    evaluator = package.load_module("evaluator/evaluator_nl_assertions.py")["NLAssertionsEvaluator"]
    judge = evaluator["evaluate_nl_assertions"]
    config = package.load_module("config.py")
    return {
        "system": judge.get_constant("system_prompt"),
        "user": judge.extract_template(
            {"trajectory_str": "{transcript}", "nl_assertions": "{nl_assertions}"}
        ),
        "transcript_line": judge.extract_template({"message.role": "{role}", "message.content": "{content}"}),
        "model": config.get_constant("DEFAULT_LLM_NL_ASSERTIONS"),
        "model_args": config.get_constant("DEFAULT_LLM_NL_ASSERTIONS_ARGS"),
    }


def _read_prompts(read_file: FileReader, package: Package, domain: str) -> Json:
    agents = package.load_module("agent/llm_agent.py")
    greeting = package.load_module("orchestrator/orchestrator.py").get_constant("DEFAULT_FIRST_AGENT_MESSAGE")
    user_base = package.load_module("user/user_simulator_base.py")
    use_tool = package.load_module("environment/toolkit.py")["ToolKitBase"]["use_tool"]
    prompts = {
        "agent": {
            "llm_agent": {"system": _read_agent_system_prompt(agents, "SYSTEM_PROMPT", "AGENT_INSTRUCTION")},
            "llm_agent_solo": _read_solo_prompts(agents),
            "llm_agent_gt": _read_ground_truth_prompts(agents),
        },
        "user": _read_user_prompts(read_file, package),
        "first_greeting": greeting["content"],
        "stop_tokens": [user_base.get_constant(name) for name in ("STOP", "TRANSFER", "OUT_OF_SCOPE")],
        "unknown_tool": "Error: " + use_tool.extract_template({"tool_name": "{name}"}),
        "nl_assertion_judge": _read_judge_prompts(package),
    }
    if domain == "telecom":
        substitutions = {"main_policy": "{main_policy}", "tech_support_policy": "{tech_support_policy}"}
        get_environment = package.load_module("domains/telecom/environment.py")["get_environment"]
        prompts["policy_template"] = get_environment.extract_template(substitutions)
    return prompts


@contextmanager
def _ignore_missing_optional_file(path: str) -> Iterator[None]:
    try:
        yield
    except MissingFileError:
        if not path.endswith(_OPTIONAL_FILES):
            raise


def convert_dataset(read_file: FileReader, domain: str) -> dict[str, bytes]:
    """Return the dataset files of `domain`, by file name."""
    package = Package(read_file, "src/tau2")
    files = {}
    for name in ("tasks.json", "split_tasks.json", *_DATA_FILES[domain]):
        with _ignore_missing_optional_file(path := f"data/tau2/domains/{domain}/{name}"):
            files[name] = read_file(path)
    modules = []
    for toolkit in ("tools", "user_tools") if domain in _DOMAINS_WITH_USER_TOOLS else ("tools",):
        with _ignore_missing_optional_file(path := f"domains/{domain}/{toolkit}.py"):
            modules.append(package.load_module(path))
    return files | {
        "tools.json": serialize_tools(*map(_read_tools, modules)),
        "prompts.json": serialize_json(_read_prompts(read_file, package, domain)),
    }
