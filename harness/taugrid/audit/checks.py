"""Audit checks on one task, which score scripted episodes with the code that scores stored runs."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from taugrid.audit.findings import TaskFindings
from taugrid.schema.editions import RULES, TRANSFER_TOOL
from taugrid.schema.episode import Episode, is_success
from taugrid.schema.messages import Message, Result, ToolCall, Turn, build_opening
from taugrid.scoring.checks import IMMEDIATE_TRANSFER, describe_call
from taugrid.scoring.facts import contains_fact_substring, states_fact
from taugrid.scoring.replay import replay_episode
from taugrid_domains.kit.runtime.environment import Call, LocalEpisode, TaskEnvironment

_WORD_PATTERN = re.compile(r"[\w#@-]+(?:[.:][\w#@-]+)*")


class TaskSimulator:
    """Builds and scores scripted episodes of one task."""

    def __init__(self, environment: TaskEnvironment) -> None:
        self.environment = environment
        self.task = task = environment.task
        self.rules = RULES[environment.executor.rules.edition]
        self.opening = build_opening(task, environment.executor.dataset.prompts["first_greeting"])
        self.facts = task.criteria.communicate_info or []
        # A transfer that ends the episode is omitted, because no call or message could follow it.
        self.calls = [
            Call(action.side, action.name, action.arguments)
            for action in task.actions
            if not (action.name == TRANSFER_TOOL and self.rules.transfer_ends_episode)
        ]

    def simulate_episode(self, calls: Iterable[Call], agent_messages: Iterable[str] = ()) -> Episode:
        """Score an episode that makes `calls` and then sends `agent_messages`."""
        transcript: list[Message] = [
            *self.opening,
            *(Turn(calls=[ToolCall(tool, arguments)], side=side) for side, tool, arguments in calls),
            *map(Turn, agent_messages),
        ]
        return replay_episode(Episode(self.task.id, 0, "user_stop", transcript=transcript), self.environment)

    def simulate_solution(self, calls: Sequence[Call]) -> Episode:
        """Score an episode that makes `calls` and then states every required fact."""
        return self.simulate_episode(calls, self.facts)

    @cached_property
    def reference(self) -> Episode:
        """The scored episode of the task's reference solution."""
        return self.simulate_solution(self.calls)

    @cached_property
    def reference_results(self) -> list[tuple[Call, Result]]:
        """Each reference call with its result."""
        transcript = self.reference.transcript
        results = (message for message in transcript if isinstance(message, Result) and not message.given)
        return list(zip(self.calls, results, strict=True))

    @cached_property
    def write_indexes(self) -> list[int]:
        """The indexes in `calls` of the writes that succeed."""
        return [index for index, entry in enumerate(self.reference.ledger) if entry.committed]

    def is_write(self, call: Call) -> bool:
        tool = self.environment.executor.domain.get_toolkit(call.side).tools.get(call.tool)
        return tool is not None and tool.kind == "write"


def find_trivial_passes(simulator: TaskSimulator) -> TaskFindings:
    """Report whether the no-op baseline or an immediate transfer passes the task."""
    reference = simulator.reference
    caveat = ", excluding judged checks" if reference.unjudged else ""
    if noop_passes := reference.do_nothing is not None and is_success(reference.do_nothing[0]):
        yield "noop_passes", f"every check is met before any call or message{caveat}"
    # A transfer can beat the no-op baseline only if it is a write, or if calls are scored.
    transfer_may_pass = (
        noop_passes
        or simulator.is_write(IMMEDIATE_TRANSFER)
        or "ACTION" in simulator.task.criteria.reward_basis
    )
    if transfer_may_pass and is_success(simulator.simulate_episode([IMMEDIATE_TRANSFER]).reward):
        yield "transfer_passes", f"every check is met by a transfer alone{caveat}"


def find_reference_failures(simulator: TaskSimulator) -> TaskFindings:
    """Report the reference calls that return an error, and a reference solution that does not pass."""
    for call, result in simulator.reference_results:
        if result.error:
            detail = f"{describe_call(call.tool, call.arguments)} returns: {result.content}"
            yield "reference_write_fails" if simulator.is_write(call) else "reference_read_fails", detail
    if not is_success(simulator.reference.reward):
        unmet_checks = "; ".join(
            f"{check.component} {check.subject}"
            for check in simulator.reference.checks
            if check.scoring and check.met is False
        )
        yield "reference_scores_zero", f"unmet: {unmet_checks}"


def _explain_accidental_match(simulator: TaskSimulator, fact: str) -> str | None:
    scenario = str(simulator.task.user_scenario)
    if states_fact(fact, scenario):
        return "is in the customer's scenario, so repeating their words states it"
    opening_texts = (
        turn.text for turn in simulator.opening if isinstance(turn, Turn) and turn.side == "agent"
    )
    if simulator.rules.undelivered_text_counts and any(
        states_fact(fact, text) for text in opening_texts if text
    ):
        return "is already stated when the episode starts"
    if simulator.rules.loose_checks:
        call_texts = (f"{call.arguments} {result.content}" for call, result in simulator.reference_results)
        for word in _WORD_PATTERN.findall(" ".join([scenario, *call_texts])):
            if contains_fact_substring(fact, word) and not states_fact(fact, word):
                return f'is matched inside "{word}", which the agent is likely to quote'
    return None


def find_accidental_facts(simulator: TaskSimulator) -> TaskFindings:
    """Report the required facts that an agent can state without determining them."""
    if "COMMUNICATE" in simulator.task.criteria.reward_basis:
        for fact in filter(str.strip, simulator.facts):
            if explanation := _explain_accidental_match(simulator, fact):
                yield "accidental_fact", f'"{fact}" {explanation}'


def find_empty_checks(simulator: TaskSimulator) -> TaskFindings:
    """Report the checks that cannot fail or do not affect the reward, and writes that nothing checks."""
    basis, checks = simulator.task.criteria.reward_basis, simulator.reference.checks
    if not any(check.scoring for check in checks):
        yield "empty_check", f"nothing is checked under its reward_basis ({', '.join(basis) or 'empty'})"
    for component in dict.fromkeys(check.component for check in checks if not check.subject.strip()):
        yield "empty_check", f"a {component} check has no text"
    for component in ("COMMUNICATE", "ENV_ASSERTION"):
        if component not in basis and any(check.component == component for check in checks):
            yield "empty_check", f"its {component} checks do not count, since reward_basis omits them"
    if "ACTION" in basis:
        return
    is_state_checked = any(check.scoring and check.component in ("DB", "ENV_ASSERTION") for check in checks)
    if simulator.write_indexes and not is_state_checked:
        yield "empty_check", "the reference writes, and no scored check reads the database"
    episode = LocalEpisode(simulator.environment)
    for call in (simulator.calls[index] for index in simulator.write_indexes):
        if not episode.call_tool(*call).writes:
            yield "empty_check", f"the write {describe_call(call.tool, call.arguments)} changes nothing"
