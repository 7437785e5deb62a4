"""Redact home directories from run metadata, episodes and imported error messages."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from taugrid.schema.episode import Episode
from taugrid.schema.messages import Message, Result
from taugrid.schema.results import RunInfo
from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import expand_path

_MAX_ERROR_LENGTH = 300

# The directory that contains home directories, on Linux, macOS, Windows and clusters, and the account name.
_HOME_DIRECTORY = re.compile(
    r"(?P<url>\bhttps?://[^\s'\"]+)"
    r"|(?P<windows>(?:\b[a-z]:|/mnt/[a-z])[\\/]+(?:Users|Documents and Settings)[\\/]+)"
    r"[\w.'-]+(?: [\w.'-]+){0,3}(?=[\\/])"
    r"|(?P<parent>(?:[\\/]|%2F|%5C)(?:homes?\d*|users|u)(?:[\\/]+|%2F|%5C)|(?<![^\s'\"=(])~(?=[a-z_][\w.-]*/))"
    r"\w[\w.@$-]*(?<!\.)",
    re.IGNORECASE,
)

Value = TypeVar("Value")


def redact_home_directories(text: str) -> str:
    """Return `text` with the account name in each home directory path replaced."""
    # The current user's home may be at any path. A top-level directory such as /app identifies no one.
    if len((home := expand_path("~")).parts) > 2 or home.name == "root":
        text = re.sub(rf"(?<![\w.-]){re.escape(str(home))}(?![\w.-])", "~", text)
    return _HOME_DIRECTORY.sub(
        lambda match: match["url"] or f"{match['windows'] or match['parent']}[hidden]", text
    )


def summarize_error(error: object) -> str | None:
    """Return the first line of `error`, redacted and truncated, or None if it is empty."""
    first_line = str(error or "").strip().partition("\n")[0]
    return (
        redact_home_directories(redact_secrets(first_line[: 10 * _MAX_ERROR_LENGTH]))[:_MAX_ERROR_LENGTH]
        or None
    )


def _redact_strings(value: Value) -> Value:
    redacted: Any = value
    if isinstance(value, str):
        redacted = redact_home_directories(value)
    elif isinstance(value, list):
        redacted = list(map(_redact_strings, value))
    elif isinstance(value, dict):
        redacted = {_redact_strings(key): _redact_strings(child) for key, child in value.items()}
    elif is_dataclass(value) and not isinstance(value, type):
        children = {field.name: _redact_strings(getattr(value, field.name)) for field in fields(value)}
        redacted = replace(value, **children)
    return cast(Value, redacted)


def redact_run_info(info: RunInfo) -> RunInfo:
    return replace(_redact_strings(info), policy=info.policy)


def redact_message(message: Message) -> Message:
    """Redact a tool error.

    Text, arguments and other results are unchanged, since a replay depends on them.
    """
    if isinstance(message, Result) and (message.error or message.content.startswith(("Error", "Traceback"))):
        return replace(message, content=redact_home_directories(message.content))
    return message


def redact_episode(episode: Episode) -> Episode:
    return replace(
        episode,
        problem=_redact_strings(episode.problem),
        checks=[replace(check, note=_redact_strings(check.note)) for check in episode.checks],
        activity=_redact_strings(episode.activity),
        interruptions=_redact_strings(episode.interruptions),
        ledger=[replace(entry, exception=_redact_strings(entry.exception)) for entry in episode.ledger],
        transcript=list(map(redact_message, episode.transcript)),
        discarded_transcripts=[
            list(map(redact_message, transcript)) for transcript in episode.discarded_transcripts
        ],
    )
