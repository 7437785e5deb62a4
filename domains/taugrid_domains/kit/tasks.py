"""The task schema, in τ²'s format. τ¹ tasks are converted during validation."""

import difflib
import textwrap
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.toolkit import Side

Requestor = Literal["assistant", "user"]
Component = Literal["DB", "ENV_ASSERTION", "ACTION", "COMMUNICATE", "NL_ASSERTION"]

_MIN_NAME_SIMILARITY = 0.85
# Names that the editions and model APIs use for a tool call's arguments.
_ARGUMENTS_SYNONYMS = {"arguments", "kwargs", "args", "parameters", "input"}
_DATABASE_FIELDS = ("database", "databases", "db", "agent_db", "user_db", "agent_data")


def get_requestor_side(requestor: str) -> Side:
    return "user" if requestor == "user" else "agent"


def _format_section(title: str, body: str | None) -> list[str]:
    return [] if body is None else [f"{title}:", textwrap.indent(body, "\t")]


class _TaskModel(BaseModel):
    # Unknown fields are kept, so that a task is exported unchanged.
    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Instructions(_TaskModel):
    domain: str
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str

    def __str__(self) -> str:
        lines = [
            f"Domain: {self.domain}",
            *_format_section("Reason for call", self.reason_for_call),
            *_format_section("Known info", self.known_info),
            *_format_section("Unknown info", self.unknown_info),
            *_format_section("Task instructions", self.task_instructions),
        ]
        return "\n".join(lines)


class Scenario(_TaskModel):
    persona: str | None = None
    instructions: Instructions | str

    def __str__(self) -> str:
        lines = [
            *_format_section("Persona", self.persona),
            *_format_section("Instructions", str(self.instructions)),
        ]
        return "\n".join(lines)


class Action(_TaskModel):
    """One call of the reference solution."""

    action_id: str = ""
    requestor: Requestor = "assistant"
    name: str
    arguments: Json = {}
    compare_args: list[str] | None = None

    @property
    def side(self) -> Side:
        return get_requestor_side(self.requestor)


class HelperCall(_TaskModel):
    env_type: Requestor
    func_name: str
    arguments: Json = {}

    @property
    def side(self) -> Side:
        return get_requestor_side(self.env_type)


class Assertion(HelperCall):
    assert_value: bool = True


class HistoryCall(_TaskModel):
    id: str = ""
    name: str
    arguments: Json = {}


class HistoryMessage(_TaskModel):
    """A message of the conversation history with which a task starts."""

    role: Literal["assistant", "user", "tool"]
    content: str | None = None
    tool_calls: list[HistoryCall] | None = None
    id: str = ""
    requestor: Requestor = "assistant"
    error: bool = False


class InitialData(_TaskModel):
    agent_data: Json | None = None
    user_data: Json | None = None


class InitialState(_TaskModel):
    initialization_data: InitialData | None = None
    initialization_actions: list[HelperCall] | None = None
    message_history: list[HistoryMessage] | None = None


class Criteria(_TaskModel):
    actions: list[Action] | None = None
    env_assertions: list[Assertion] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[Component] = ["DB", "COMMUNICATE"]


class _Tau1Action(_TaskModel):
    name: str
    kwargs: Json = {}


class _Tau1Task(_TaskModel):
    id: str
    instruction: str
    actions: list[_Tau1Action]
    outputs: list[str] = []


def _is_tau1(raw_task: object) -> bool:
    return isinstance(raw_task, dict) and "instruction" in raw_task


class Task(_TaskModel):
    id: Annotated[str, Field(min_length=1)]
    user_scenario: Scenario
    ticket: str | None = None
    initial_state: InitialState | None = None
    evaluation_criteria: Criteria | None = None
    user_tools: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_tau1(cls, raw_task: Any) -> Any:
        if not _is_tau1(raw_task):
            return raw_task
        task = _Tau1Task.model_validate(raw_task)
        actions = [
            {"action_id": f"{task.id}_{index}", "name": action.name, "arguments": action.kwargs}
            for index, action in enumerate(task.actions)
        ]
        return {
            **(task.model_extra or {}),
            "id": task.id,
            "user_scenario": {"instructions": task.instruction},
            "evaluation_criteria": {"actions": actions, "communicate_info": task.outputs},
        }

    @property
    def criteria(self) -> Criteria:
        return self.evaluation_criteria or Criteria()

    @property
    def actions(self) -> list[Action]:
        return self.criteria.actions or []

    @property
    def history(self) -> list[HistoryMessage]:
        return (self.initial_state.message_history if self.initial_state else None) or []


def reject_embedded_database(content: object, source: str) -> None:
    """Raise `BadInput` if `content` has records in a field that would be ignored."""
    if not isinstance(content, dict):
        return
    for name in _DATABASE_FIELDS:
        value = content.get(name)
        if value and (isinstance(value, dict | list) or str(value).endswith((".json", ".toml"))):
            raise BadInput(
                f'{source} has its own database in "{name}", but tasks run on the dataset\'s database. '
                "Save it as db.json in a copy of the dataset's directory and pass that as --dataset, or put "
                "a task's records in its initial_state.initialization_data.agent_data."
            )


def _check_unknown_fields(model: _TaskModel, source: str) -> None:
    for name in model.model_extra or ():
        unset_fields = type(model).model_fields.keys() - model.model_fields_set
        synonyms = list(unset_fields & _ARGUMENTS_SYNONYMS) if name in _ARGUMENTS_SYNONYMS else []
        if suggestions := synonyms or difflib.get_close_matches(
            name.lower(), unset_fields, n=1, cutoff=_MIN_NAME_SIMILARITY
        ):
            raise BadInput(f'{source}: there is no field "{name}". Did you mean "{suggestions[0]}"?')
    reject_embedded_database(model.model_extra, source)
    for value in vars(model).values():
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, _TaskModel):
                _check_unknown_fields(child, source)


def check_field_names(task: Task, raw_task: Json, source: str) -> None:
    """Raise `BadInput` for an unknown field that resembles an unset one, since a typo would drop a check.

    Other unknown fields are allowed. `raw_task` is the JSON that `task` was parsed from.
    """
    _check_unknown_fields(_Tau1Task.model_validate(raw_task) if _is_tau1(raw_task) else task, source)
