"""Seeded fault injection into the tool calls of one episode."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from taugrid.faults.profile import FaultProfile
from taugrid.faults.rules import MAX_DELAY_MS, FaultDecision, RuleStates
from taugrid.schema.messages import Failure
from taugrid_domains.kit.runtime.executor import ToolOutput
from taugrid_domains.kit.toolkit import Kind, Side

_FAILURE_MESSAGES: dict[Failure, str] = {
    "unavailable": "Error: the service is temporarily unavailable. The call was not carried out.",
    "rate_limit": "Error: rate limit exceeded. The call was not carried out.",
    "timeout": "Error: the call timed out with no reply.",
    "disconnect": "Error: the connection dropped, and the call timed out with no reply.",
}


class CallContext(NamedTuple):
    """The properties of a tool call that rules match on."""

    side: Side
    tool: str
    kind: Kind | None
    """None if the side has no such tool."""


class _RuleState(NamedTuple):
    """The named form of a value in `RuleStates`."""

    fired_count: int = 0
    remaining_calls: int = 0
    """How many more calls the rule's current downtime lasts."""
    active_until: float = 0.0
    """The clock time at which the rule's current downtime ends."""


class FaultInjector:
    """Decides which fault each call of an episode gets, and what the caller then sees.

    For each call, use `decide`, run the tool as the decision says, and pass its output to `apply`. Neither
    method changes the injector: call `record_call` once the call is stored. A server can therefore discard
    a decision, or rebuild an injector from its log.

    Args:
        profile: The rules to apply.
        seed: Identifies the episode. Equal seeds give equal faults for equal sequences of calls.
        clock: Returns the time in seconds. Only a downtime with `seconds` depends on it.
    """

    def __init__(self, profile: FaultProfile, seed: str, clock: Callable[[], float] = time.time) -> None:
        self.rule_states: RuleStates = {}
        self._profile = profile
        self._seed = seed
        self._clock = clock
        self._call_counts: Counter[tuple[Side, str]] = Counter()
        self._has_written = False

    def set_profile(self, profile: FaultProfile) -> None:
        """Replace the profile. Rule limits start again from zero."""
        self._profile, self.rule_states = profile, {}

    def record_call(self, side: Side, tool: str, rule_states: RuleStates, *, wrote: bool) -> None:
        """Advance past a call.

        Args:
            side: The caller.
            tool: The name of the tool.
            rule_states: The `rule_states` of the call's decision.
            wrote: Whether the call changed any data, which makes a stale read possible.
        """
        self.rule_states = rule_states
        self._call_counts[side, tool] += 1
        self._has_written |= wrote

    def decide(self, call: CallContext) -> FaultDecision:
        """Draw the fault, if any, for the episode's next call.

        Rules that exclude each other share one random number, so each fires at its own rate while the rates
        sum to 1 or less. Above 1, earlier rules take precedence.
        """
        decision = FaultDecision(self.rule_states)
        if not self._profile.rules:
            return decision
        now, time_scale = self._clock(), self._profile.time_scale
        states = decision.rule_states = dict(self.rule_states)
        call_seed = f"{self._seed}/{call.side}/{call.tool}/{self._call_counts[call.side, call.tool]}"
        matching_rules = [
            (str(index), rule, _RuleState(*states.get(str(index), ())))
            for index, rule in enumerate(self._profile.effective_rules)
            if rule.matches_call(call.side, call.tool, call.kind, after_write=self._has_written)
        ]
        downtime_key = next(
            (key for key, _, state in matching_rules if state.remaining_calls or now < state.active_until),
            None,
        )
        roll = Random(f"{call_seed}/roll").random()
        for key, rule, state in matching_rules:
            if key == downtime_key:
                states[key] = (state.fired_count, max(state.remaining_calls - 1, 0), state.active_until)
            elif state.fired_count == rule.limit or (downtime_key and not rule.is_stackable):
                continue
            else:
                if rule.is_stackable:
                    fires = Random(f"{call_seed}/roll {key}").random() < rule.rate
                else:
                    fires, roll = 0 <= roll < rule.rate, roll - rule.rate
                if not fires:
                    continue
                call_count, seconds = rule.get_duration()
                active_until = now + seconds * time_scale if seconds else 0.0
                states[key] = (state.fired_count + 1, call_count - 1, active_until)
            rule.apply_fault(decision, Random(f"{call_seed}/{key}"))
            if decision.fault is None or not rule.is_stackable:
                decision.fault = rule.kind
        decision.delay_ms = round(min(decision.delay_ms * time_scale, MAX_DELAY_MS), 3)
        if decision.retry_after is not None:
            decision.retry_after *= time_scale
        return decision

    def apply(self, decision: FaultDecision, output: ToolOutput) -> ToolOutput:
        """Return the tool's `output` as the caller sees it. Only `content` and `error` can differ."""
        if decision.failure:
            return replace(output, content=_FAILURE_MESSAGES[decision.failure], error=True)
        if decision.transform_content:
            return replace(output, content=decision.transform_content(output.content))
        return output
