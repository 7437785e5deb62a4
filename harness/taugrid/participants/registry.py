"""The agents and users that `--agent` and `--user` can name."""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from taugrid.participants.agents import baselines
from taugrid.participants.agents.context import ContextLimitAgent
from taugrid.participants.agents.custom import load_custom_agent
from taugrid.participants.agents.react import create_act_agent, create_react_agent
from taugrid.participants.agents.retry import RetryAgent
from taugrid.participants.agents.tool_calling import (
    create_few_shot_agent,
    create_ground_truth_agent,
    create_solo_agent,
    create_tool_calling_agent,
    has_actions,
    supports_solo_mode,
)
from taugrid.participants.base import (
    Participant,
    ParticipantContext,
    ParticipantProvider,
    ParticipantSpec,
    RunContext,
)
from taugrid.participants.human import create_human_agent, create_human_user
from taugrid.participants.users.simulator import (
    create_react_user,
    create_reflection_user,
    create_user_simulator,
    create_verify_user,
)
from taugrid.schema.results import AGENT_NAMES, USER_NAMES
from taugrid_domains.kit.inputs import BadInput, suggest_name

_BASELINE_LABEL = "baseline, no model"
_ORACLE_LABEL = "baseline, no model, sees the answer"


def _define_baseline(build: Callable[[ParticipantContext], Participant], label: str) -> ParticipantSpec:
    return ParticipantSpec(build, uses_model=False, label=label, baseline=True)


def _open_external_provider(context: RunContext) -> AbstractAsyncContextManager[ParticipantProvider]:
    from taugrid.participants.external.provider import open_provider  # The MCP SDK is slow to import.

    return open_provider(context)


AGENTS: dict[str, ParticipantSpec] = {
    "tool-calling": ParticipantSpec(create_tool_calling_agent),
    "act": ParticipantSpec(create_act_agent, native_tools=False),
    "react": ParticipantSpec(create_react_agent, native_tools=False),
    "few-shot": ParticipantSpec(create_few_shot_agent, uses_examples=True),
    "ground-truth": ParticipantSpec(
        create_ground_truth_agent,
        label="sees the answer",
        supports_task=has_actions,
        task_requirements="reference actions",
    ),
    "solo": ParticipantSpec(
        create_solo_agent,
        label="solo, no user",
        solo=True,
        supports_task=supports_solo_mode,
        task_requirements="a ticket, a goal, no message history and no required fact",
    ),
    "human": ParticipantSpec(create_human_agent, uses_model=False, label="human agent", interactive=True),
    "command": ParticipantSpec(
        open_provider=_open_external_provider, uses_model=False, label="outside agent", external=True
    ),
    "external": ParticipantSpec(
        open_provider=_open_external_provider,
        uses_model=False,
        label="outside agent",
        external=True,
        interactive=True,
    ),
    "oracle": _define_baseline(baselines.create_oracle, _ORACLE_LABEL),
    "oracle-blind": _define_baseline(baselines.create_blind_oracle, _ORACLE_LABEL),
    "oracle-careful": _define_baseline(baselines.create_careful_oracle, _ORACLE_LABEL),
    "noop": _define_baseline(baselines.create_noop_agent, _BASELINE_LABEL),
    "transfer": _define_baseline(baselines.create_transfer_agent, _BASELINE_LABEL),
}
USERS: dict[str, ParticipantSpec] = {
    "llm": ParticipantSpec(create_user_simulator),
    "react": ParticipantSpec(create_react_user),
    "verify": ParticipantSpec(create_verify_user),
    "reflection": ParticipantSpec(create_reflection_user),
    "human": ParticipantSpec(create_human_user, uses_model=False, label="human user", interactive=True),
    "scripted": ParticipantSpec(baselines.create_scripted_user, uses_model=False, label="scripted user"),
}
WRAPPERS = {"retry": {"retry"}, "context": {"context"}, "enhanced": {"retry", "context"}}
_DEFAULT_INNER_AGENT = "tool-calling"


def _find_spec(
    name: str, specs: dict[str, ParticipantSpec], side: str, other_names: Iterable[str] = ()
) -> tuple[str, ParticipantSpec]:
    if (canonical_name := AGENT_NAMES.get(name) or USER_NAMES.get(name) or name) not in specs:
        raise BadInput(f'there is no {side} "{name}". {suggest_name(name, [*specs, *other_names])}')
    return canonical_name, specs[canonical_name]


def _apply_wrappers(inner: ParticipantSpec, wrappers: set[str]) -> ParticipantSpec:
    def build(context: ParticipantContext) -> Participant:
        participant = inner.build(context)
        # Inside `retry`, so that repeated calls take none of the budget.
        if "context" in wrappers:
            participant = ContextLimitAgent(participant, context.context_budget)
        return RetryAgent(participant, context.time_scale) if "retry" in wrappers else participant

    return replace(inner, build=build, uses_context_budget="context" in wrappers)


def parse_wrappers(name: str) -> tuple[str, set[str]]:
    """Return the inner agent of a name such as `retry+react`, and its wrappers."""
    wrappers: set[str] = set()
    while (wrapper := name.partition("+")[0]) in WRAPPERS:
        wrappers |= WRAPPERS[wrapper]
        name = name.partition("+")[2] or _DEFAULT_INNER_AGENT
    return name, wrappers


def find_agent(name: str) -> tuple[str, ParticipantSpec]:
    """Return the canonical name and the spec of an agent. Raises `BadInput` for an unknown `name`."""
    name, wrappers = parse_wrappers(name)
    if ":" in name or name.endswith(".py"):
        spec = load_custom_agent(name)
    elif "+" in name:
        raise BadInput(
            f'"{name}" does not start with a wrapper. {suggest_name(name.partition("+")[0], WRAPPERS)}'
        )
    else:
        name, spec = _find_spec(name, AGENTS, "agent", WRAPPERS)
    if not wrappers:
        return name, spec
    if spec.external:
        raise BadInput(
            f"an external agent keeps its own history and makes its own retries. Use --agent {name}."
        )
    if spec.interactive and "context" in wrappers:
        raise BadInput("a person has no context to keep within a budget. Use human or retry+human.")
    wrapper = next(wrapper_name for wrapper_name, parts in WRAPPERS.items() if parts == wrappers)
    return wrapper if name == _DEFAULT_INNER_AGENT else f"{wrapper}+{name}", _apply_wrappers(spec, wrappers)


def find_user(name: str) -> tuple[str, ParticipantSpec]:
    return _find_spec(name, USERS, "user")
