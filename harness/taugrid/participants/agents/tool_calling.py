"""The agents that call tools through the model's API: tool-calling, few-shot, ground-truth and solo."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import orjson

from taugrid.models.model import Model
from taugrid.participants.base import ChatRequest, ParticipantContext, View
from taugrid.schema.editions import STOP, EditionRules
from taugrid.schema.messages import Message, ToolCall, Turn, system
from taugrid_domains.kit.dataset import Dataset, render_template
from taugrid_domains.kit.inputs import BadInput, Json, read_text
from taugrid_domains.kit.tasks import Action, Task

_EXAMPLES_FILE_NAME = "few_shot.jsonl"
_EXAMPLE_FORMAT_HINT = 'Each line must be {"messages_display": "<a conversation, as text>"}.'


@dataclass(frozen=True)
class ToolCallingAgent:
    model: Model
    prompt: str
    slots: Mapping[str, object] = field(default_factory=dict)
    """The values of the prompt's placeholders, besides the policy."""
    extra_tools: Sequence[Json] = ()
    tool_choice: str | None = None
    """Overrides the edition's value."""

    def build_request(self, view: View) -> ChatRequest:
        # τ¹ and τ² name the policy's placeholder differently.
        instructions = system(
            render_template(self.prompt, policy=view.policy, domain_policy=view.policy, **self.slots)
        )
        return ChatRequest([instructions, *view.chat()], [*view.tools, *self.extra_tools])

    async def reply(self, view: View) -> Turn:
        tool_choice = self.tool_choice or view.rules.tool_choice
        return await self.model.chat(*self.build_request(view), tool_choice=tool_choice)


def create_tool_calling_agent(context: ParticipantContext) -> ToolCallingAgent:
    prompts = context.dataset.prompts["agent"]
    return ToolCallingAgent(context.model, (prompts.get("tool-calling") or prompts["llm_agent"])["system"])


def _parse_example(line: str, location: str) -> str:
    try:
        example = orjson.loads(line)["messages_display"]
    except (ValueError, LookupError, TypeError):
        example = None
    if not isinstance(example, str) or not example.strip():
        raise BadInput(f"{location} is not an example. {_EXAMPLE_FORMAT_HINT}")
    return example


def read_examples(dataset: Dataset, file: str | None) -> list[str]:
    """Return the examples in `file`, or else the dataset's."""
    if file is not None:
        location, text = file, read_text(Path(file))
    elif _EXAMPLES_FILE_NAME in dataset.files:
        location, text = f"{dataset.origin}/{_EXAMPLES_FILE_NAME}", dataset.read_text(_EXAMPLES_FILE_NAME)
    else:
        raise BadInput(
            f"few-shot needs examples, and {dataset.name} has no {_EXAMPLES_FILE_NAME}. "
            f"Name a file of them with --few-shot-displays-path. {_EXAMPLE_FORMAT_HINT}"
        )
    lines = enumerate(text.split("\n"), start=1)
    if examples := [
        _parse_example(line, f"{location}, line {number}") for number, line in lines if line.strip()
    ]:
        return examples
    raise BadInput(f"{location} has no examples. {_EXAMPLE_FORMAT_HINT}")


def create_few_shot_agent(context: ParticipantContext) -> ToolCallingAgent:
    prompts = context.dataset.prompts["agent"]["few-shot"]
    rng = random.Random(f"{context.seed}/{context.task.id}")
    sampled_examples = rng.sample(context.examples, min(prompts["examples_drawn"], len(context.examples)))
    examples = prompts["example_separator"].join(
        render_template(prompts["example"], number=number, messages_display=example)
        for number, example in enumerate(sampled_examples, start=1)
    )
    return ToolCallingAgent(context.model, prompts["system"], {"examples": examples})


def has_actions(task: Task, rules: EditionRules) -> bool:
    return bool(task.actions)


def _format_as_call(action: Action) -> str:
    return f"{action.name}({', '.join(f'{name}={value}' for name, value in action.arguments.items())})"


def create_ground_truth_agent(context: ParticipantContext) -> ToolCallingAgent:
    prompts = context.dataset.prompts["agent"]["llm_agent_gt"]
    steps = (
        render_template(prompts["step"][action.requestor], call=_format_as_call(action))
        for action in context.task.actions
    )
    lines = (
        render_template(prompts["step_line"], number=number, step=step)
        for number, step in enumerate(steps, 1)
    )
    return ToolCallingAgent(context.model, prompts["system"], {"resolution_steps": "\n".join(lines)})


def _scores_messages(task: Task) -> bool:
    criteria = task.criteria
    expectations = {"COMMUNICATE": criteria.communicate_info, "NL_ASSERTION": criteria.nl_assertions}
    return any(expectations.get(component) for component in criteria.reward_basis)


def supports_solo_mode(task: Task, rules: EditionRules) -> bool:
    mid_conversation = any(
        message.role == "user" or (message.role == "assistant" and not message.tool_calls)
        for message in task.history
    )
    has_work = bool(task.actions) or task.initial_state is not None
    # Text beside a call is all that a solo agent can say, and only τ² counts it.
    passable = rules.undelivered_text_counts or not _scores_messages(task)
    return bool(task.ticket) and has_work and passable and not mid_conversation


@dataclass(frozen=True)
class SoloAgent:
    inner: ToolCallingAgent
    stop_tool: str

    def build_request(self, view: View) -> ChatRequest:
        return self.inner.build_request(
            replace(view, messages=list(map(self._restore_stop_call, view.messages)))
        )

    def _restore_stop_call(self, message: Message) -> Message:
        if isinstance(message, Turn) and message.text == STOP:
            return replace(message, text=message.raw, calls=[ToolCall(self.stop_tool, {}, "c00000end")])
        return message

    async def reply(self, view: View) -> Turn:
        turn = await self.inner.reply(view)
        if any(call.name == self.stop_tool for call in turn.calls):
            return replace(turn, text=STOP, calls=[], raw=turn.text)
        return turn


def create_solo_agent(context: ParticipantContext) -> SoloAgent:
    prompts = context.dataset.prompts["agent"]["llm_agent_solo"]
    stop_tool = prompts["stop_tool"]
    inner = ToolCallingAgent(
        context.model, prompts["system"], {"ticket": context.task.ticket}, [stop_tool], prompts["tool_choice"]
    )
    return SoloAgent(inner, stop_tool["function"]["name"])
