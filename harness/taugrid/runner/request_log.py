"""An episode's model requests and replies, for --verbose-logs."""

import hashlib
import re
from pathlib import Path
from typing import Any

import orjson

from taugrid.schema.episode import Role
from taugrid.util.redaction import redact_json, redact_known_secrets, remove_secrets
from taugrid_domains.kit.inputs import Json

_GENERATED_FIELDS = ("message", "logprobs")


def _redact_choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return redact_json(choice)
    return {
        name: value if name in _GENERATED_FIELDS else redact_json(value, name)
        for name, value in choice.items()
    }


def _redact_completion(completion: Any) -> Any:
    """Apply the patterns to everything but generated text, which may be task data that resembles a secret."""
    if not (isinstance(completion, dict) and isinstance(completion.get("choices"), list)):
        return redact_json(completion)
    return redact_json(completion | {"choices": []}) | {
        "choices": list(map(_redact_choice, completion["choices"]))
    }


class RequestLog:
    def __init__(self, directory: Path, task_id: str, trial: int, *, keep_all: bool) -> None:
        stem = re.sub(r"[^\w.-]+", "_", task_id)[:80]
        suffix = "" if stem == task_id else f"-{hashlib.sha256(task_id.encode()).hexdigest()[:8]}"
        self._path = directory / "requests" / f"task-{stem}{suffix}-trial-{trial}.jsonl"
        self._keep_all = keep_all
        self._lines: dict[object, bytes] = {}

    def add_request(self, role: Role, request: Json, completion: Json) -> None:
        parameters = {name: value for name, value in request.items() if name not in ("messages", "tools")}
        redacted_request = remove_secrets(parameters) | {
            name: request[name] for name in request if name not in parameters
        }
        line = orjson.dumps(
            {"role": role, "request": redacted_request, "reply": _redact_completion(completion)}, default=str
        )
        self._lines[len(self._lines) if self._keep_all else role] = line + b"\n"

    def write_file(self, *, append: bool) -> None:
        """`append` keeps the requests of earlier attempts at the episode."""
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab" if append else "wb") as file:
            file.write(redact_known_secrets(b"".join(self._lines.values()).decode()).encode())
