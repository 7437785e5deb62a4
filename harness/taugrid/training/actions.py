"""Converting a learner's action to the chat completion that a model server would have sent."""

import ast
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import orjson
from pydantic import BaseModel

from taugrid.models.parsing import parse_completion
from taugrid.participants.agents.react import UNREADABLE
from taugrid.schema.messages import Turn, split_reasoning
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import BadInput, Json

Action = str | Mapping[str, Any] | BaseModel | Turn

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CALL_PARTS = ("tool_use", "tool_call", "function_call")
_ACTION_HINT = (
    'Give a string, or a message such as {"content": …, "tool_calls": [{"function": {"name": …}}]}.'
)


def _build_call(name: str, arguments: object) -> Json:
    return {"function": {"name": name, "arguments": arguments}}


def _parse_json(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return None


def _convert_to_call(value: object) -> Json | None:
    match value:
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
            # Text stays text, so that it is read as the arguments that a server would have passed on.
            return _build_call(
                name, arguments if isinstance(arguments, str) else _serialize_arguments(arguments)
            )
    return None


def _serialize_arguments(arguments: object) -> str:
    with suppress(TypeError):  # What JSON cannot hold is a model's mistake too, for the loop to answer.
        return orjson.dumps({} if arguments is None else arguments).decode()
    return "(not JSON)"


def _parse_python_call(text: str, tool_names: Collection[str]) -> Json | None:
    """Parse `tool(name="value")`, only for a name in `tool_names`: a message may have parentheses too."""
    name, bracket, _ = text.partition("(")
    if not (bracket and name in tool_names and text.endswith(")")):
        return None
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(text, mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                return _build_call(
                    name,
                    _serialize_arguments(
                        {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
                    ),
                )
    return _build_call(name, text.removeprefix(name))


def _parse_text_action(text: str, tool_names: Collection[str]) -> Json:
    visible_text, thoughts = split_reasoning(text)
    parts = _TAGGED_CALL.split(visible_text)
    calls = [
        _convert_to_call(_parse_json(block)) or _build_call(UNREADABLE, f"<tool_call>{block}")
        for block in parts[1::2]
    ]
    content = "".join(parts[::2]).strip()
    if not calls and (
        bare_call := _convert_to_call(_parse_json(content)) or _parse_python_call(content, tool_names)
    ):
        calls, content = [bare_call], ""
    if not calls:
        return {"content": text}
    return {"content": content or None, "tool_calls": calls} | (
        {"reasoning_content": "\n\n".join(thoughts)} if thoughts else {}
    )


def _reject_foreign_calls(message: Mapping[str, Any]) -> None:
    """Another API's call would be dropped, and the learner scored as if it had never made it."""
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    if message.get("function_call") or any(part.get("type") in _CALL_PARTS for part in parts):
        raise BadInput(f"the action has a call that is not in its tool_calls. {_ACTION_HINT}")
    if not isinstance(content, str | list | None):
        raise BadInput(f"the action's content is a {type(content).__name__}, and not text. {_ACTION_HINT}")


def _build_message(action: object, tool_names: Collection[str]) -> Json:
    if isinstance(action, str):
        text = action.encode(errors="replace").decode()  # A decoder can leave half a character.
        # With no tools in the request, as for act and react, the agent parses the text itself.
        return _parse_text_action(text, tool_names) if tool_names else {"content": text}
    if isinstance(action, Turn):
        calls = [
            _build_call(call.name, call.text or _serialize_arguments(call.arguments)) for call in action.calls
        ]
        return {"content": action.text, "tool_calls": calls, "finish_reason": action.cut_off and "length"}
    if isinstance(action, BaseModel):
        action = action.model_dump(mode="json", exclude_none=True)
    if isinstance(action, Mapping) and action.keys() & {"role", "content", "tool_calls"}:
        _reject_foreign_calls(action)
        return dict(action)
    if call := _convert_to_call(action):
        return {"tool_calls": [call]}
    raise BadInput(f"this {type(action).__name__} is not an action. {_ACTION_HINT}")


def build_completion(action: object, request: Json) -> Json:
    """Raise `BadInput` if `action` has an unsupported type. A model's mistakes are kept, to be scored."""
    tool_names = {tool["function"]["name"] for tool in request.get("tools", ())}
    try:
        message: Json = orjson.loads(orjson.dumps(_build_message(action, tool_names)))
        for index, call in enumerate(calls := message.pop("tool_calls", None) or []):
            # A random id would make equal episodes differ.
            call["id"] = call.get("id") or f"c{len(request['messages']):05}{index:03}"
            call["type"] = "function"
            if not isinstance(arguments := call["function"].get("arguments"), str):
                call["function"]["arguments"] = _serialize_arguments(arguments)
        finish_reason = "length" if message.pop("finish_reason", None) == "length" else "stop"
        message |= {"role": "assistant", **({"tool_calls": calls} if calls else {})}
        completion = {"choices": [{"message": message, "finish_reason": finish_reason}]}
        parse_completion(completion)
    except (Outage, TypeError, LookupError, AttributeError):
        raise BadInput(f"the action is not a chat message of JSON values. {_ACTION_HINT}") from None
    return completion
