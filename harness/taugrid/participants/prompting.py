"""Text helpers for prompts and replies: `Thought:` labels and tool signatures."""

import re

from taugrid.participants.base import View
from taugrid.schema.messages import Turn
from taugrid_domains.kit.inputs import Json

# In the middle of a line only the capitalised word is a label: "here is a thought: ..." is a message.
_THOUGHT = re.compile(r"(?:^[ *#]{0,8}(?i:thought)|\*{0,2}Thought)s?(?: \d+)?\*{0,2}:\*{0,2}", re.MULTILINE)


def has_thought(text: str) -> bool:
    return _THOUGHT.search(text) is not None


def split_at_thought(text: str) -> tuple[str, str]:
    """Return the text before the first `Thought:` label, and the rest."""
    start = match.start() if (match := _THOUGHT.search(text)) else len(text)
    return text[:start].strip(), text[start:]


def add_reasoning(turn: Turn, *pieces: str) -> None:
    thoughts = (_THOUGHT.sub("", piece).strip() for piece in pieces)
    turn.reasoning = "\n\n".join(filter(None, [turn.reasoning, *thoughts])) or None


def get_functions(view: View) -> dict[str, Json]:
    return {tool["function"]["name"]: tool["function"] for tool in view.tools}


def format_type(schema: Json) -> str:
    if "enum" in schema:
        return " | ".join(f'"{choice}"' for choice in schema["enum"])
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(format_type, schema["anyOf"])))
    if schema.get("type") == "array" and isinstance(schema.get("items"), dict):
        return f"[{format_type(schema['items'])}]"
    return str(schema.get("type") or schema.get("$ref", "any").rpartition("/")[2])


def format_signature(function: Json) -> str:
    """Format a function schema like `create_task(title: string, tags?: [string])`."""
    parameters = function["parameters"]
    arguments = (
        f"{name}{'' if name in parameters.get('required', ()) else '?'}: {format_type(schema)}"
        for name, schema in parameters.get("properties", {}).items()
    )
    return f"{function['name']}({', '.join(arguments)})"
