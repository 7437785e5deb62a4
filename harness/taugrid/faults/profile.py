"""Fault profiles: loading, parsing and validation."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from taugrid.faults.rules import RULE_TYPES, LostReply, Rule, Timeout
from taugrid.util.yaml import read_settings
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, expand_path, suggest_name, wrap_validation_errors
from taugrid_domains.kit.toolkit import SIDES, Kind, Side

MAX_RULES = 1000

ToolKinds = Mapping[Side, Mapping[str, Kind | None]]
"""The tools that each side can call, as `{side: {tool: kind}}`."""

_RULE_EXAMPLE = "{kind: unavailable, rate: 0.2}"


@dataclass(frozen=True)
class FaultProfile:
    """An ordered list of fault rules. The default profile injects no faults."""

    rules: tuple[Rule, ...] = ()
    intensity: float = 1.0
    """Multiplies every rate or, for a latency rule, the delay."""
    time_scale: float = 1.0
    """Multiplies every delay."""

    @cached_property
    def effective_rules(self) -> list[Rule]:
        """The rules with `intensity` applied."""
        return [rule.scale_intensity(self.intensity) for rule in self.rules]

    def to_json(self) -> Json:
        rules = [rule.model_dump(exclude_none=True) for rule in self.rules]
        return {"rules": rules, "intensity": self.intensity, "time_scale": self.time_scale}

    def apply_scale(self, intensity: float, time_scale: float) -> "FaultProfile":
        """Return a copy whose `intensity` and `time_scale` are multiplied by these factors.

        Raises:
            BadInput: If a product is out of range.
        """
        scales = {"intensity": self.intensity * intensity, "time_scale": self.time_scale * time_scale}
        return parse_profile(self.to_json() | scales, "the fault profile")

    def validate_tools(self, tool_kinds: ToolKinds, source: str, target: str) -> None:
        """Reject a rule that can never fire, because the agent would appear to have survived its fault.

        Args:
            tool_kinds: The tools that the profile will apply to.
            source: Where the profile came from, for error messages.
            target: What provides the tools, such as a dataset's name, for error messages.

        Raises:
            BadInput: If a rule names an unknown tool or matches no tool.
        """
        for number, rule in enumerate(self.rules, start=1):
            prefix = f"{source}, rule {number}: in {target},"
            tools = tool_kinds.get(rule.side, {})
            for tool in rule.tools if isinstance(rule.tools, list) else []:
                if tool not in tools:
                    hint = _get_unknown_tool_hint(tool, tools, tool_kinds.get("user", {}))
                    raise BadInput(f'{prefix} the {rule.side} has no tool "{tool}". {hint}')
            if not any(
                rule.matches_call(rule.side, tool, kind, after_write=True) for tool, kind in tools.items()
            ):
                raise BadInput(
                    f"{prefix} {rule.kind} applies to none of the {rule.side}'s tools. "
                    'Change the rule\'s "side" or "tools", or remove the rule.'
                )


class _ProfileSchema(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    rules: list[Any] = Field(max_length=MAX_RULES)
    intensity: float = Field(1.0, ge=0, le=1000)
    time_scale: float = Field(1.0, ge=0, le=1000)


def get_tool_kinds(dataset: Dataset, *, solo: bool = False) -> ToolKinds:
    """Return a dataset's tools for `FaultProfile.validate_tools`. With `solo`, the agent has them all."""
    return {
        side: {
            (tool := schema["function"]["name"]): dataset.kinds.get(tool)
            for schema in dataset.get_schemas(side, solo=solo)
        }
        for side in SIDES
    }


@cache
def load_presets() -> dict[str, Json]:
    """Return the built-in profiles by name, unparsed."""
    presets: dict[str, Json] = read_settings(Path(__file__).with_name("presets.yaml"))
    return presets | {"none": {"rules": []}}


def load_profile(value: str | Json) -> FaultProfile:
    """Load a profile from a preset name, the path of a YAML or JSON file, or a mapping.

    Raises:
        BadInput: If there is no such preset or file, or the profile is invalid.
    """
    if isinstance(value, dict) or value in load_presets():
        return parse_profile(value, "faults")
    if not os.path.exists(path := expand_path(value)):  # noqa: PTH110 (Path.exists raises on overlong names)
        raise BadInput(f'there is no fault preset or file "{value}". {suggest_name(value, load_presets())}')
    return parse_profile(read_settings(path), value)


def parse_profile(value: Any, source: str) -> FaultProfile:
    """Parse a profile. Unlike `load_profile`, this never reads a file that `value` names.

    Args:
        value: A preset name, or a mapping with a "rules" list.
        source: Where `value` came from, for error messages.

    Raises:
        BadInput: If there is no such preset, or the profile is invalid.
    """
    if isinstance(value, str):
        if value not in load_presets():
            raise BadInput(f'{source}: there is no preset "{value}". {suggest_name(value, load_presets())}')
        value = load_presets()[value]
    if not isinstance(value, dict):
        raise BadInput(f'{source} must have a list under "rules", as in: rules: [{_RULE_EXAMPLE}]')
    _reject_unknown_keys(value, _ProfileSchema.model_fields, source)
    _reject_booleans(value, source)
    with wrap_validation_errors(source):
        parsed = _ProfileSchema.model_validate(value)
    rules = [
        _parse_rule(rule, f"{source}, rule {number}") for number, rule in enumerate(parsed.rules, start=1)
    ]
    return FaultProfile(_inherit_timeout_hold(rules), parsed.intensity, parsed.time_scale)


def _parse_rule(value: Any, source: str) -> Rule:
    if not isinstance(value, dict):
        raise BadInput(f'{source}: a rule must be a mapping with a "kind", as in: {_RULE_EXAMPLE}')
    kind = str(value.get("kind", ""))
    if kind not in RULE_TYPES:
        problem = f'there is no kind "{kind}"' if kind else '"kind" is required'
        raise BadInput(f"{source}: {problem}. {suggest_name(kind, RULE_TYPES)}")
    _reject_unknown_keys(value, RULE_TYPES[kind].model_fields, source)
    _reject_booleans(value, source)
    rate = value.get("rate")
    if isinstance(rate, str) and rate.replace(",", ".").rstrip("% ") != rate:
        raise BadInput(f'{source}: rate must be a plain number from 0 to 1, got "{rate}". Write 20% as 0.2.')
    if isinstance(rate, int | float) and 1 < rate <= 100:
        raise BadInput(f"{source}: rate must be from 0 to 1, got {rate:g}. Did you mean {rate / 100:g}?")
    with wrap_validation_errors(source):
        return RULE_TYPES[kind].model_validate(value)


def _reject_unknown_keys(keys: Iterable[object], known_keys: Collection[str], source: str) -> None:
    for key in keys:
        if key not in known_keys:
            raise BadInput(f'{source}: there is no setting "{key}". {suggest_name(str(key), known_keys)}')


def _reject_booleans(settings: Json, source: str) -> None:
    """pydantic would read "limit: no" as 0, and the rule would never fire."""
    for key, value in settings.items():
        if isinstance(value, bool):
            raise BadInput(
                f"{source}: {key} must not be a boolean, got {str(value).lower()}. "
                "Set a value or remove the key."
            )


def _inherit_timeout_hold(rules: list[Rule]) -> tuple[Rule, ...]:
    """Default a lost reply's `hold_ms` to the first timeout rule's, so that the two look the same."""
    timeout_holds = [rule.hold_ms for rule in rules if type(rule) is Timeout]
    return tuple(
        rule.model_copy(update={"hold_ms": timeout_holds[0]})
        if timeout_holds and isinstance(rule, LostReply) and "hold_ms" not in rule.model_fields_set
        else rule
        for rule in rules
    )


def _get_unknown_tool_hint(tool: str, side_tools: Collection[str], user_tools: Collection[str]) -> str:
    if not side_tools:
        return "Remove the rule."
    if tool in user_tools:
        return "Add side: user."
    if tool in ("reads", "writes"):
        return f'Put "{tool}" in a separate rule.'
    return suggest_name(tool, [*side_tools, "reads", "writes"])
