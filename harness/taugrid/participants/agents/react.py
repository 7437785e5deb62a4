"""The act and react agents, for which tools, calls and results are plain text.

A reply has an optional thought, then `Action:` and one JSON object.
"""

import json
import re
from dataclasses import dataclass, replace

import orjson

from taugrid.models.model import Model
from taugrid.models.parsing import is_malformed
from taugrid.participants.base import ChatRequest, ParticipantContext, View
from taugrid.participants.prompting import add_reasoning, has_thought, split_at_thought
from taugrid.schema.messages import Message, Result, ToolCall, Turn, system
from taugrid_domains.kit.dataset import render_template
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import exceeds_json_limits

UNREADABLE = "unreadable_action"
"""The tool name that is recorded for a reply with no usable action."""

_RESPOND = "respond"
_ACTION_LABEL = re.compile("Action:")
_ACTION_LABEL_BEFORE_OBJECT = re.compile(r'Action:(?=\s*\{\s*["}])')
_MAX_LABELS = 32
_ACTION_LABEL_AT_LINE_START = re.compile(r"^[ *#]{0,8}Action:", re.MULTILINE)


def _parse_json_object(text: str) -> Json | None:
    try:
        value = orjson.loads(text.strip())
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None


def _split_action(reply: str) -> tuple[str, list[str]]:
    """Return the text of the action, and the thoughts around it."""
    # The label may also occur inside the action's own strings. Each attempt parses the rest of the reply.
    for label in reversed(list(_ACTION_LABEL_BEFORE_OBJECT.finditer(reply))[-_MAX_LABELS:]):
        if _parse_json_object(reply[label.end() :]) is not None:
            return reply[label.end() :].strip(), [reply[: label.start()]]
    if _parse_json_object(reply) is not None:
        return reply.strip(), []
    # A thought may use the word too, and what follows it there is still the thought.
    labels = list((_ACTION_LABEL_AT_LINE_START if has_thought(reply) else _ACTION_LABEL).finditer(reply))
    before, rest = (reply[: labels[-1].start()], reply[labels[-1].end() :]) if labels else ("", reply)
    action, after = split_at_thought(rest)
    return action, [before, after]


def _interpret_action(text: str) -> str | ToolCall:
    """Return the message for the user, or the tool call."""
    if (action := _parse_json_object(text)) is None:
        return text or ToolCall(UNREADABLE, None, text=text)  # As in τ¹, text that is not JSON is a message.
    name, arguments = action.get("name"), action.get("arguments")
    if isinstance(name, str) and name and isinstance(arguments, dict) and not exceeds_json_limits(arguments):
        if name != _RESPOND:
            return ToolCall(name, arguments)
        if isinstance(content := arguments.get("content"), str):
            return content
    return ToolCall(UNREADABLE, None, text=text)


def parse_action(model_turn: Turn) -> Turn:
    """Return the turn that the text of `model_turn` encodes."""
    if is_malformed(model_turn):  # Its history must hold no native call, and the format reminder applies.
        generation = model_turn.calls[0].text
        return replace(model_turn, calls=[ToolCall(UNREADABLE, None, text=generation)], raw=generation)
    if model_turn.calls:  # Some servers find calls in a reply although they were offered no tools.
        turn = replace(model_turn, text=None)
        add_reasoning(turn, model_turn.text or "")
        return turn
    if not (model_turn.text and model_turn.has_text):
        return model_turn
    action, thoughts = _split_action(model_turn.text)
    interpretation = _interpret_action(action)
    text, calls = (interpretation, []) if isinstance(interpretation, str) else (None, [interpretation])
    turn = replace(model_turn, text=text, calls=calls, raw=model_turn.text)
    add_reasoning(turn, *thoughts)
    return turn


def format_action(turn: Turn) -> str:
    """Return the original text of `turn` or, if it has none, its encoding in the action format."""
    if turn.raw is not None:
        return turn.raw
    actions = [(call.name, call.arguments) for call in turn.calls] or [(_RESPOND, {"content": turn.text})]
    return "\n".join(
        f"Action:\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}"
        for name, arguments in actions
    )


@dataclass
class TextAgent:
    model: Model
    prompts: Json
    _instructions: Json | None = None

    def build_request(self, view: View) -> ChatRequest:
        self._instructions = self._instructions or system(
            render_template(self.prompts["system"], policy=view.policy, tools_json=json.dumps(view.tools))
        )
        return ChatRequest([self._instructions, *map(self._to_chat_message, view.messages)], [])

    async def reply(self, view: View) -> Turn:
        return parse_action(await self.model.chat(*self.build_request(view)))

    def _to_chat_message(self, message: Message) -> Json:
        if isinstance(message, Result):
            reminder = f"\n{self.prompts['unreadable']}" if message.tool == UNREADABLE else ""
            content = render_template(self.prompts["tool_result"], content=message.content + reminder)
            return {"role": "user", "content": content}
        if message.side == "user":
            return {"role": "user", "content": message.text}
        return {"role": "assistant", **(message.echo or {}), "content": format_action(message)}


def create_act_agent(context: ParticipantContext) -> TextAgent:
    return TextAgent(context.model, context.dataset.prompts["agent"]["act"])


def create_react_agent(context: ParticipantContext) -> TextAgent:
    return TextAgent(context.model, context.dataset.prompts["agent"]["react"])
