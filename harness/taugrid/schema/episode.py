"""The stored record of an episode. Field names are part of the stored format."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Literal, get_args

from pydantic import Field

from taugrid.schema.messages import Failure, Message, Usage
from taugrid_domains.kit.diff import Difference, Progress
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Component
from taugrid_domains.kit.toolkit import Kind, Side

Role = Literal["agent", "user", "judge"]

Ending = Literal[
    # Graded.
    "user_stop",
    "agent_stop",
    "transferred",
    # Scored 0.
    "max_steps",
    "too_many_errors",
    "too_many_faults",
    "timeout",
    "empty_reply",
    "cut_off",
    "context_overflow",
    "user_context_overflow",
    "agent_error",
    "user_error",
    "abandoned",
    # Unscored.
    "agent_outage",
    "user_outage",
    "tool_outage",
    "infrastructure_error",
]
GRADED_ENDINGS: frozenset[Ending] = frozenset({"user_stop", "agent_stop", "transferred"})
OUTAGE_ENDINGS: frozenset[Ending] = frozenset(
    {"agent_outage", "user_outage", "tool_outage", "infrastructure_error"}
)

_SUCCESS_TOLERANCE = 1e-6
USAGE_COLUMNS = {
    f"{role}_{usage_field.name}": (role, usage_field.name)
    for role in get_args(Role)
    for usage_field in fields(Usage)
    if usage_field.name != "retries"
}


@dataclass(slots=True)
class LedgerEntry:
    """The tool server's record of one call. It has no timestamp, so equal seeds give equal ledgers."""

    side: Side
    tool: str
    arguments: Json | None
    """None if the arguments could not be parsed."""
    key: str | None = None
    fault: str | None = None
    """The kind of injected fault. Latency is recorded only if no other fault was injected."""
    committed: bool = False
    """Whether a write took effect."""
    applied: int = 0
    """How many times the tool ran without a `Refusal`, or wrote before it failed."""
    delay_ms: float = 0.0
    error: bool = False
    failure: Failure | None = None
    retry_after: float | None = None
    content: str | None = None
    """The result that the caller received. A stored run omits it, since the transcript has it."""
    kind: Kind | None = None
    """The tool's kind, or None for an unknown tool."""
    exception: str | None = None
    """The unexpected exception that a custom domain's tool raised, with its file and line."""


def is_success(reward: float | None) -> bool:
    return reward is not None and abs(reward - 1) <= _SUCCESS_TOLERANCE


@dataclass(slots=True)
class Check:
    """The result of checking one of a task's evaluation criteria."""

    component: Component
    subject: str
    """The fact, statement, action or assertion that is checked."""
    scoring: bool
    """Whether the check affects the score. Otherwise it is only diagnostic."""
    met: bool | None
    """The result under the edition's official rule. None if the check needs a judge and had none."""
    verified: bool | None
    note: str | None = None


@dataclass(slots=True)
class Recovery:
    """The calls and time from a call's first failure until the same call got a response."""

    calls: int
    seconds: float


@dataclass(slots=True)
class Resilience:
    """A summary of an episode's ledger. docs/resilience.md defines the metrics."""

    calls: int
    faults: dict[str, int]
    incidents: int = 0
    recovered: int = 0
    recoveries: list[Recovery] = field(default_factory=list)
    blind_retries: int = 0
    doubled_writes: int = 0


@dataclass(slots=True)
class Recall:
    """The number of reads and writes in the reference solution, and how many of each the episode made."""

    reads: int
    reads_made: int
    writes: int
    writes_made: int


@dataclass(slots=True)
class CallCounts:
    """The number of tool calls that one side made, by outcome."""

    made: int = 0
    errors: int = 0
    """Calls that were malformed or that the tool rejected."""
    faulted: int = 0
    """Calls that failed because of an injected fault."""


@dataclass(slots=True)
class Activity:
    """A summary of an episode's transcript."""

    calls: dict[Side, CallCounts] = field(default_factory=dict)
    model_seconds: dict[Side, list[float]] = field(default_factory=dict)
    """How long each turn waited for its model."""
    tool_seconds: dict[str, list[float]] = field(default_factory=dict)
    anomalies: dict[str, int] = field(default_factory=dict)
    """The number of turns or calls with each anomaly that `scoring.anomalies` detects."""
    tool_exceptions: dict[str, int] = field(default_factory=dict)
    """The number of calls that raised each unexpected exception."""


@dataclass(slots=True)
class Interruption:
    """An outage that ended an earlier attempt at an episode."""

    ending: Ending
    problem: str | None
    message_count: int
    """The length of the transcript at the outage."""
    restarted: bool
    """Whether the next attempt discarded completed turns. Otherwise it continued from them."""


@dataclass(slots=True)
class Episode:
    """One trial of one task: its scores, usage, transcript and ledger."""

    task_id: str
    trial: int
    ending: Ending
    problem: str | None = None
    """Why the episode is unscored or ended early."""
    reward: float | None = None
    """The official score, or None if the episode is unscored."""
    verified: float | None = None
    do_nothing: tuple[float, float] | None = None
    """The official and verified scores of the no-op baseline on this task, excluding judged checks."""
    immediate_transfer: tuple[float, float] | None = None
    """The same for an agent that transfers to a human in its first turn."""
    checks: list[Check] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    verified_differences: list[Difference] = field(default_factory=list)
    seed: int | None = None
    persona: str | None = None
    started: str | None = None
    seconds: float = 0.0
    usage: dict[Role, Usage] = field(default_factory=dict)
    resilience: Resilience | None = None
    progress: Progress | None = None
    recall: Recall | None = None
    activity: Activity | None = None
    retries: dict[str, dict[str, int]] = field(default_factory=dict)
    """Retries that `usage` does not count, by source (`agent` or `tools`) and cause."""
    resumable: bool = False
    """Whether an outage ended the episode, and both participants can continue from its transcript."""
    interruptions: list[Interruption] = field(default_factory=list)
    transcript: list[Annotated[Message, Field(discriminator="type")]] = field(default_factory=list)
    ledger: list[LedgerEntry] = field(default_factory=list)
    discarded_transcripts: list[list[Annotated[Message, Field(discriminator="type")]]] = field(
        default_factory=list
    )
    """One for each interruption that was followed by a restart."""

    @property
    def scored(self) -> bool:
        return self.reward is not None

    @property
    def outcome(self) -> Literal["passed", "failed", "unscored"]:
        return "passed" if is_success(self.reward) else "failed" if self.scored else "unscored"

    @property
    def awaits_judge(self) -> bool:
        """Whether the conversation ended normally, and only the judge failed."""
        return not self.scored and self.ending in GRADED_ENDINGS

    @property
    def unjudged(self) -> bool:
        """Whether the score omits a check because no judge was available."""
        return self.ending in GRADED_ENDINGS and any(
            check.scoring and check.met is None for check in self.checks
        )
