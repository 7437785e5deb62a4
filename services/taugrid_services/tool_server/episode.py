"""The state of one episode, which is derived from its event log."""

import asyncio
import time
from dataclasses import dataclass, field

from taugrid.faults.injector import CallContext, FaultInjector
from taugrid.faults.profile import FaultProfile, parse_profile
from taugrid.faults.rules import FaultDecision, RuleStates
from taugrid.schema.episode import LedgerEntry
from taugrid.schema.messages import format_invalid_arguments_error, parse_arguments
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.runtime.environment import Call, Outcome, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolOutput
from taugrid_domains.kit.state import Writes, merge_writes
from taugrid_domains.kit.toolkit import Side

MAX_EVENTS = 10_000
MAX_LOG_BYTES = 16 << 20  # The outcome can be a few times larger, and the harness must be able to load it.
LOG_FULL_MESSAGE = (
    f"this episode has reached its limit of {MAX_EVENTS:,} calls or {MAX_LOG_BYTES >> 20} MiB of log"
)


@dataclass(slots=True)
class Event:
    """A tool call or a change of fault profile. The field names are the stored format."""

    entry: LedgerEntry | None = None
    writes: Writes = field(default_factory=dict)
    true_reply: tuple[str, bool] | None = None
    """The tool's content and error flag, if a fault hid them from the caller."""
    tally: RuleStates = field(default_factory=dict)
    """The fault rules' states after this event."""
    faults: Json | None = None
    """The new fault profile."""
    at: float = field(default_factory=time.time)
    """The Unix time of the event."""


class EpisodeState:
    """An episode's writes, ledger and fault state. Only `apply_event` changes them.

    Args:
        id: The episode's id.
        keys: The secret in each side's URL.
        environment: Runs the task's tools.
        draw_seed: The seed of the fault injector.
        faults: The initial fault profile.
    """

    def __init__(
        self,
        id: str,
        keys: dict[Side, str],
        environment: TaskEnvironment,
        draw_seed: str,
        faults: FaultProfile,
    ) -> None:
        self.id = id
        self.keys = keys
        self.environment = environment
        self.lock = asyncio.Lock()
        self.event_count = 0
        self.log_bytes = 0
        self.ledger: list[LedgerEntry] = []
        self._injector = FaultInjector(faults, draw_seed)
        self._writes: Writes = {}
        self._stale_writes: Writes = {}
        """The value of `_writes` before the last write."""
        self._idempotent_replies: dict[tuple[Side, str], tuple[str, bool]] = {}

    @property
    def is_full(self) -> bool:
        return self.event_count >= MAX_EVENTS or self.log_bytes >= MAX_LOG_BYTES

    def apply_event(self, event: Event, stored_bytes: int) -> None:
        """Advance the state by a stored event, whose size counts towards `MAX_LOG_BYTES`."""
        self.event_count += 1
        self.log_bytes += stored_bytes
        if event.faults is not None:
            self._injector.set_profile(parse_profile(event.faults, "faults"))
        if (entry := event.entry) is None:
            return
        self.ledger.append(entry)
        self._injector.record_call(entry.side, entry.tool, event.tally, wrote=bool(event.writes))
        if event.writes:
            self._stale_writes, self._writes = self._writes, merge_writes(self._writes, event.writes)
        # A call that never reached the tool leaves its idempotency key free for the retry.
        if entry.key is not None and (event.true_reply or not entry.failure):
            reply = event.true_reply or (entry.content or "", entry.error)
            self._idempotent_replies[entry.side, entry.key] = reply

    def get_idempotent_response(
        self, side: Side, tool: str, idempotency_key: str | None
    ) -> LedgerEntry | None:
        """Return the tool's first reply under `idempotency_key`, or None if there has been none."""
        if idempotency_key is None or (side, idempotency_key) not in self._idempotent_replies:
            return None
        content, error = self._idempotent_replies[side, idempotency_key]
        return LedgerEntry(side, tool, None, idempotency_key, error=error, content=content)

    def handle_call(self, side: Side, tool: str, body: bytes, idempotency_key: str | None) -> Event:
        """Run a call whose JSON arguments are `body`, and return its event without applying it."""
        entry = LedgerEntry(side, tool, parse_arguments(body), idempotency_key)
        if entry.arguments is None:
            entry.content, entry.error = format_invalid_arguments_error(body.decode(errors="replace")), True
            return Event(entry, tally=self._injector.rule_states)

        kind = definition.kind if (definition := self.environment.tools[side].get(tool)) else None
        decision = self._injector.decide(CallContext(side, tool, kind))
        output, entry.applied = self._deliver_call(Call(side, tool, entry.arguments), decision)
        visible_output = self._injector.apply(decision, output)
        entry.fault, entry.delay_ms = decision.fault, decision.delay_ms
        entry.failure, entry.retry_after = decision.failure, decision.retry_after
        entry.kind, entry.exception = kind, output.exception
        entry.committed = kind == "write" and entry.applied > 0
        entry.content, entry.error = visible_output.content, visible_output.error
        is_hidden = decision.delivery_count > 0 and entry.content != output.content
        true_reply = (output.content, output.error) if is_hidden else None
        return Event(entry, output.writes, true_reply, decision.rule_states)

    def compute_outcome(self) -> Outcome:
        """Compare the episode's current state with the task's expected state."""
        applied_calls = [
            Call(entry.side, entry.tool, entry.arguments or {})
            for entry in self.ledger
            if entry.committed
            for _ in range(entry.applied)
        ]
        return self.environment.compute_outcome(self._writes, applied_calls)

    def _deliver_call(self, call: Call, decision: FaultDecision) -> tuple[ToolOutput, int]:
        """Return the first delivery's output with the writes of all deliveries, and how many took effect."""
        # An undelivered call also runs, and is discarded, so that timing does not tell it from a lost reply.
        first = self.environment.call_tool(call, self._stale_writes if decision.is_stale else self._writes)
        writes: Writes = {}
        applied_count = 0
        for index in range(decision.delivery_count):
            output = self.environment.call_tool(call, merge_writes(self._writes, writes)) if index else first
            writes = merge_writes(writes, output.writes)
            applied_count += output.applied
        return ToolOutput(first.content, first.error, writes, first.exception), applied_count
