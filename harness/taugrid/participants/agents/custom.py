"""Loading and running a custom agent, named as module:Class or path/to/file.py:Class."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from taugrid.models.provider import ContextOverflowError
from taugrid.participants.agents.client_errors import ClientOutageError, classify_client_error
from taugrid.participants.agents.module_loader import find_source_files, load_module
from taugrid.participants.agents.state_monitor import StateMonitor
from taugrid.participants.base import Participant, ParticipantContext, ParticipantSpec, View
from taugrid.schema.messages import Turn
from taugrid.util.errors import ModelChangedError, Outage, get_os_error_hint
from taugrid_domains.kit.inputs import BadInput, describe_exception, format_validation_error, suggest_name

_AGENT_NAME = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+)")


class AgentCodeError(Exception):
    """A custom agent's code failed. The message has the file and line."""


@cache
def _get_turn_adapter() -> TypeAdapter[Turn]:
    return TypeAdapter(Turn)


@contextmanager
def _translate_exceptions(files: set[Path]) -> Iterator[None]:
    try:
        yield
    except (Outage, ContextOverflowError, ModelChangedError):
        raise
    except (Exception, SystemExit) as error:
        # A full disk or a lack of file descriptors is no failure of the agent.
        if isinstance(error, OSError) and (hint := get_os_error_hint(error)):
            raise Outage(f"{error.strerror}. {hint}") from None
        if classified := classify_client_error(error):
            raise classified from None
        raise AgentCodeError(describe_exception(error, files, whole=True)) from None


def _format_location(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}, line {code.co_firstlineno}"


class _CustomAgent:
    """Classifies the exceptions of `inner`, and validates its turns."""

    def __init__(self, inner: Participant, files: set[Path], context: ParticipantContext) -> None:
        self.inner = inner
        self._files = files
        self._context = context
        self._state = StateMonitor(inner)
        self._has_replied = False

    @property
    def resumable(self) -> bool:
        return not self._has_replied or self._state.is_stateless()

    async def _call_reply(self, view: View) -> object:
        try:
            with _translate_exceptions(self._files):
                return await self.inner.reply(replace(view, messages=list(view.messages)))
        except Outage as outage:
            # A failed reply may have left a stateful agent's history half updated.
            outage.permanent |= not (isinstance(outage, ClientOutageError) and self._state.is_stateless())
            raise

    async def reply(self, view: View) -> Turn:
        turn = await self._context.retry(lambda: self._call_reply(view))
        self._has_replied = True
        if isinstance(turn, Turn):
            # The round trip checks that the turn can be stored, and lets the agent reuse its object.
            try:
                return replace(_get_turn_adapter().validate_json(orjson.dumps(turn)), given=False)
            except ValidationError as error:
                problem = f"a Turn that is not valid: {format_validation_error(error)}"
            except TypeError as error:
                problem = f"a Turn that is not JSON-serializable: {error}"
        else:
            problem = f"{type(turn).__name__}. It must return a taugrid.Turn"
        raise AgentCodeError(f"{_format_location(self.inner.reply)}: reply returned {problem}")


def _find_model_parameter(agent_class: type, location: str) -> inspect.Parameter | None:
    """Return the only required constructor parameter, or else the one named `model`."""
    parameters = inspect.signature(agent_class).parameters
    required = [
        parameter
        for parameter in parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if len(required) > 1:
        raise BadInput(
            f"{location}: {agent_class.__name__} needs {len(required)} arguments. "
            "Its constructor may require only the model."
        )
    return required[0] if required else parameters.get("model")


def load_custom_agent(name: str) -> ParticipantSpec:
    """Import the class that `name` refers to. Raises `BadInput` if it is missing or is no agent."""
    if not (match := _AGENT_NAME.fullmatch(name)):
        raise BadInput(f'"{name}" names no class. Write module:Class or path/to/file.py:Class.')
    module = load_module(match[1])
    location = getattr(module, "__file__", None) or match[1]
    if not isinstance(agent_class := getattr(module, match[2], None), type):
        class_names = [member_name for member_name, value in vars(module).items() if hasattr(value, "reply")]
        hint = suggest_name(match[2], class_names) if class_names else "Define it there."
        raise BadInput(f'{location} has no class "{match[2]}". {hint}')
    if not inspect.iscoroutinefunction(reply := getattr(agent_class, "reply", None)):
        location = _format_location(reply) if inspect.isfunction(reply) else location
        raise BadInput(f"{location}: {agent_class.__name__} needs a method `async def reply(self, view)`.")
    parameter = _find_model_parameter(agent_class, location)
    files = find_source_files(module)

    def build_agent(context: ParticipantContext) -> Participant:
        with _translate_exceptions(files):
            if parameter is None:
                agent = agent_class()
            elif parameter.kind == parameter.POSITIONAL_ONLY:
                agent = agent_class(context.model)
            else:
                agent = agent_class(**{parameter.name: context.model})
        return _CustomAgent(agent, files, context)

    source = [file.read_text("utf-8", errors="replace") for file in sorted(files)]
    # The agent may offer no tools through the API, so its model's server need not support them.
    return ParticipantSpec(build_agent, uses_model=parameter is not None, native_tools=False, source=source)
