"""Comparing and merging the identity of a run's participants: the facts that settings do not determine.

A value that only one of two records holds is not a change, so a run adopts values that it has not recorded.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import orjson

from taugrid.models.names import is_same_name, is_same_path
from taugrid.schema.results import RunInfo
from taugrid_domains.kit.inputs import Json

_MAX_VALUE_CHARACTERS = 200
_COMPARATORS: dict[str, Callable[[Any, Any], bool]] = {
    "name": is_same_name,
    "root": is_same_path,
    "parent_root": is_same_path,
}


def describe_change(name: str, old_value: object, new_value: object) -> str:
    old_text, new_text = (
        orjson.dumps(value).decode()[:_MAX_VALUE_CHARACTERS] for value in (old_value, new_value)
    )
    return f"  {name}: was {old_text}, is now {new_text}"


def _zip_common(old: Json, new: Json) -> Iterator[tuple[str, Any, Any]]:
    return ((key, value, new[key]) for key, value in old.items() if key in new)


def find_model_changes(old: Json, new: Json) -> list[str]:
    """Describe each difference between two values of `RunInfo.reported_models`."""
    return [
        describe_change(f"{role} model reported by the server ({field})", old_value, new_value)
        for role, old_report, new_report in _zip_common(old, new)
        for field, old_value, new_value in _zip_common(old_report, new_report)
        if not (
            old_value == new_value or (field in _COMPARATORS and _COMPARATORS[field](old_value, new_value))
        )
    ]


def find_vllm_changes(old: Json, new: Json) -> list[str]:
    """Describe each difference between two values of `RunInfo.vllm`."""
    return [
        describe_change(f"{role} model's {name}", old_options.get(name), new_options.get(name))
        for role, old_options, new_options in _zip_common(old, new)
        for name in old_options | new_options
        if old_options.get(name) != new_options.get(name)
    ]


def find_file_changes(old: Json | None, new: Json | None) -> list[str]:
    """Describe each difference between two values of `RunInfo.agent_files`."""
    return [
        f"  {name}, named by --agent-command: the content has changed"
        for name, old_digest, new_digest in _zip_common(old or {}, new or {})
        if old_digest and new_digest and old_digest != new_digest
    ]


def find_identity_changes(old: RunInfo, new: RunInfo) -> list[str]:
    """Describe each difference in reported models, vLLM options and agent files, one per line."""
    return [
        *find_model_changes(old.reported_models, new.reported_models),
        *find_vllm_changes(old.vllm, new.vllm),
        *find_file_changes(old.agent_files, new.agent_files),
    ]


def merge_reported_models(old: Json, new: Json) -> Json:
    """Merge two reports, keeping the longer of two values: a snapshot's name is stricter than its alias."""
    merged = {role: dict(report) for role, report in old.items()}
    for role, report in new.items():
        fields = merged.setdefault(role, {})
        for name, reported_value in report.items():
            fields[name] = max(
                fields.get(name, reported_value), reported_value, key=lambda value: len(str(value))
            )
    return merged


def merge_identity(info: RunInfo, other: RunInfo) -> RunInfo:
    """Return a copy of `info` with the identity fields that only `other` records."""
    agent_files = info.agent_files
    if other.agent_files is not None:
        outputs = {name: None for name, digest in other.agent_files.items() if digest is None}
        agent_files = other.agent_files | (agent_files or {}) | outputs
    return replace(
        info,
        reported_models=merge_reported_models(other.reported_models, info.reported_models),
        vllm=other.vllm | info.vllm,
        agent_files=agent_files,
    )
