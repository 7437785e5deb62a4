"""A person at the terminal, as the agent or the user."""

import asyncio
import io
import shlex
import sys
import textwrap
import threading
from concurrent.futures import Future
from contextlib import suppress

import orjson

from taugrid.participants.base import ParticipantContext, View
from taugrid.participants.prompting import format_signature, format_type, get_functions
from taugrid.participants.users.simulator import format_scenario
from taugrid.schema.editions import STOP
from taugrid.schema.messages import Message, Result, ToolCall, Turn, parse_arguments
from taugrid.util.terminal import escape_control_characters, print_status
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name

_CALL_SYNTAX_HINT = "Write NAME=VALUE pairs, quoted as in a shell, or one JSON object."


class UserQuitError(BadInput):
    def __init__(self) -> None:
        super().__init__("the input ended before the conversation did, so this episode has no score.")


def _read_stdin_line(line: Future[bytes]) -> None:
    if not line.set_running_or_notify_cancel():
        return
    data = b""
    # Unbuffered: Python cannot exit while a thread holds the lock of sys.stdin's buffer.
    with suppress(OSError, AttributeError):  # There may be no standard input at all.
        data = io.FileIO(sys.stdin.fileno(), closefd=False).readline()
    line.set_result(data)


async def read_line(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    line: Future[bytes] = Future()
    # A daemon, since after Ctrl-C an executor's thread would keep the process waiting for a line.
    threading.Thread(target=_read_stdin_line, args=(line,), daemon=True).start()
    if not (data := await asyncio.wrap_future(line)):
        print(file=sys.stderr)
        raise UserQuitError
    return data.decode(errors="replace").strip()


def print_message(message: Message) -> None:
    if isinstance(message, Result):
        heading, body = f"{message.tool} returned", message.content
    else:
        calls = (f"/{call.name} {orjson.dumps(call.arguments).decode()}" for call in message.calls)
        heading, body = message.side, "\n".join(filter(None, [message.text, *calls]))
    # Indented, so that no line of the body resembles a heading or a prompt.
    print_status(escape_control_characters(f"\n{heading}:\n{textwrap.indent(body, '  ')}"))


def _parse_value(text: str, schema: Json) -> object:
    if "string" in format_type(schema).split(" | "):
        return text
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def _parse_call_arguments(text: str, function: Json) -> Json | None:
    """Parse one JSON object or NAME=VALUE pairs. Return None if `text` is neither."""
    if text.startswith("{"):
        return parse_arguments(text)
    schemas = function["parameters"].get("properties", {})
    try:
        pairs = dict(word.split("=", 1) for word in shlex.split(text))
        arguments = {name: _parse_value(value, schemas.get(name, {})) for name, value in pairs.items()}
        return parse_arguments(orjson.dumps(arguments))
    except (ValueError, TypeError):
        return None


def _format_help(view: View) -> str:
    lines = [
        f"You are the {view.side}. Type a message, or:",
        view.tools and "  /TOOL NAME=VALUE ...  call a tool (or /TOOL and a JSON object)",
        view.tools and "  /tools [TOOL]         list your tools, or describe one",
        "  /brief                show your policy or scenario again",
        view.side == "user" and "  /stop                 end the conversation and score it",
        "  /quit                 leave with no score, as Ctrl-C and Ctrl-D do",
    ]
    return "\n".join(line for line in lines if isinstance(line, str))


def _describe_tools(name: str, functions: dict[str, Json]) -> str:
    if name in functions:
        return orjson.dumps(functions[name], option=orjson.OPT_INDENT_2).decode()
    return "\n".join(map(format_signature, functions.values())) or "You have no tools."


class HumanParticipant:
    def __init__(self, scenario: str | None = None) -> None:
        self._scenario = scenario
        self._printed_count: int | None = None

    async def reply(self, view: View) -> Turn:
        if self._printed_count is None:
            print_status(
                escape_control_characters(f"\n{self._scenario or view.policy}\n\n{_format_help(view)}")
            )
        for message in view.messages[self._printed_count :]:
            if isinstance(message, Result) or message.side != view.side or message.given:
                print_message(message)
        self._printed_count = len(view.messages)
        while True:
            line = await read_line(f"\n{view.side}> ")
            if line.startswith("/"):
                if turn := self._run_command(line[1:], view):
                    return turn
            elif line:
                return Turn(line)

    def _run_command(self, line: str, view: View) -> Turn | None:
        name, _, rest = line.partition(" ")
        functions = get_functions(view)
        if name in functions:
            if (arguments := _parse_call_arguments(rest.strip(), functions[name])) is not None:
                return Turn(calls=[ToolCall(name, arguments)])
            print_status(
                escape_control_characters(f"{_CALL_SYNTAX_HINT}\n{format_signature(functions[name])}")
            )
            return None
        if name == "stop" and view.side == "user":
            return Turn(STOP)
        if name == "quit":
            raise UserQuitError
        pages = {
            "help": _format_help(view),
            "brief": self._scenario or view.policy,
            "tools": _describe_tools(rest.strip(), functions),
        }
        print_status(
            escape_control_characters(
                pages.get(name) or f"There is no /{name}. {suggest_name(name, [*pages, 'quit', *functions])}"
            )
        )
        return None


def create_human_agent(context: ParticipantContext) -> HumanParticipant:
    return HumanParticipant()


def create_human_user(context: ParticipantContext) -> HumanParticipant:
    return HumanParticipant(format_scenario(context))
