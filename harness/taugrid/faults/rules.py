"""The fault rule types. Each class declares a rule's settings and its effect on a `FaultDecision`."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from statistics import NormalDist
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from taugrid.schema.messages import Failure
from taugrid_domains.kit.toolkit import Kind, Side

MAX_DELAY_MS = 600_000
Milliseconds = Annotated[float, Field(ge=0, le=MAX_DELAY_MS)]

_MAX_CALLS = 10**9
_P99_Z_SCORE = NormalDist().inv_cdf(0.99)
# Longer than a commit takes, so that the timing of a disconnect does not reveal whether the call ran.
_DISCONNECT_DELAY_MS = 20.0
_SNAKE_CASE = re.compile(r"[a-z]+(_[a-z]+)+")


RuleStates = dict[str, tuple[int, int, float]]
"""Rule index → (times fired, remaining downtime calls, downtime end time), for each rule that has fired."""


@dataclass(slots=True)
class FaultDecision:
    """How to handle one tool call. The defaults inject no fault."""

    rule_states: RuleStates
    """The episode's rule states after this call."""
    fault: str | None = None
    """The kind of rule that fired. Latency is named only if no other rule fired."""
    delay_ms: float = 0.0
    """The time from the request's arrival to the response, including the tool's run time."""
    delivery_count: int = 1
    """How many times the call reaches the tool."""
    is_stale: bool = False
    """Whether the tool reads the state from before the last write."""
    transform_content: Callable[[str], str] | None = None
    failure: Failure | None = None
    """The failure that the caller gets instead of the tool's output."""
    retry_after: float | None = None
    """In seconds."""


class Rule(BaseModel):
    """The base class of rule types. Its fields, and those of subclasses, are keys in a profile."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    is_stackable: ClassVar[bool] = False
    """Whether the rule can fire together with another. At most one non-stackable rule fires per call."""

    kind: str
    tools: list[str] | Literal["reads", "writes"] | None = None
    side: Side = "agent"
    rate: float = Field(1.0, ge=0, le=1)
    limit: int | None = Field(None, ge=0, le=_MAX_CALLS)

    @field_validator("tools", mode="before")
    @classmethod
    def _normalize_tools(cls, tools: Any) -> Any:
        if tools in (["all"], ["reads"], ["writes"]):
            tools = tools[0]
        if tools == "all":
            return None
        return [tools] if isinstance(tools, str) and tools not in ("reads", "writes") else tools

    def matches_call(self, side: Side, tool: str, kind: Kind | None, *, after_write: bool) -> bool:
        if isinstance(self.tools, str):
            return side == self.side and f"{kind}s" == self.tools
        return side == self.side and (self.tools is None or tool in self.tools)

    def scale_intensity(self, intensity: float) -> Self:
        return self.model_copy(update={"rate": min(self.rate * intensity, 1.0)})

    def get_duration(self) -> tuple[int, float]:
        """Return how many calls, and how many seconds, the fault lasts once the rule fires."""
        return 1, 0.0

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        """Add this rule's effect to `decision`, drawing any random values from `rng`."""
        raise NotImplementedError


RuleT = TypeVar("RuleT", bound=Rule)
RULE_TYPES: dict[str, type[Rule]] = {}


def _register_rule(kind: str) -> Callable[[type[RuleT]], type[RuleT]]:
    """Return a class decorator that registers a rule type under the `kind` that profiles use."""

    def register_type(rule_type: type[RuleT]) -> type[RuleT]:
        RULE_TYPES[kind] = rule_type
        return rule_type

    return register_type


def _set_failure(decision: FaultDecision, failure: Failure, *, delay_ms: float = 0.0) -> None:
    decision.failure = failure
    decision.delivery_count = 0
    decision.delay_ms += delay_ms


@_register_rule("latency")
class Latency(Rule):
    """The response is delayed by a log-normally distributed time."""

    is_stackable: ClassVar[bool] = True

    median_ms: Milliseconds = 200
    p99_ms: Milliseconds | None = None

    @model_validator(mode="after")
    def _validate_quantiles(self) -> Self:
        if self.p99_ms is not None and not 0 < self.median_ms <= self.p99_ms:
            raise ValueError(
                f"median_ms must be above 0 and at most p99_ms ({self.p99_ms:g}), got {self.median_ms:g}"
            )
        return self

    def scale_intensity(self, intensity: float) -> Self:
        if not intensity:
            return self.model_copy(update={"rate": 0.0})
        delays = {"median_ms": self.median_ms, "p99_ms": self.p99_ms}
        return self.model_copy(update={name: delay and delay * intensity for name, delay in delays.items()})

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        sigma = math.log(self.p99_ms / self.median_ms) / _P99_Z_SCORE if self.p99_ms else 0.0
        decision.delay_ms += self.median_ms * rng.lognormvariate(0, sigma)


@_register_rule("unavailable")
class Unavailable(Rule):
    """The call fails at once and does not reach the tool."""

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        _set_failure(decision, "unavailable")


@_register_rule("rate_limit")
class RateLimit(Rule):
    """The call is rejected with a retry delay and does not reach the tool."""

    retry_after_ms: Milliseconds = 1000

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        _set_failure(decision, "rate_limit")
        decision.retry_after = self.retry_after_ms / 1000


@_register_rule("timeout")
class Timeout(Rule):
    """The call times out after `hold_ms` and does not reach the tool."""

    hold_ms: Milliseconds = 2000

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        _set_failure(decision, "timeout", delay_ms=self.hold_ms)


@_register_rule("disconnect")
class Disconnect(Rule):
    """The connection is dropped, and the call does not reach the tool."""

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        _set_failure(decision, "disconnect", delay_ms=_DISCONNECT_DELAY_MS)


@_register_rule("lost_reply")
class LostReply(Timeout):
    """The tool runs, but the caller sees a timeout or a disconnect."""

    looks_like: Literal["timeout", "disconnect"] = "timeout"

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        _set_failure(
            decision,
            self.looks_like,
            delay_ms=self.hold_ms if self.looks_like == "timeout" else _DISCONNECT_DELAY_MS,
        )
        decision.delivery_count = 1


@_register_rule("duplicate")
class Duplicate(Rule):
    """A write is delivered twice. The caller gets the first reply."""

    def matches_call(self, side: Side, tool: str, kind: Kind | None, *, after_write: bool) -> bool:
        return kind == "write" and super().matches_call(side, tool, kind, after_write=after_write)

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        decision.delivery_count = 2


@_register_rule("stale_read")
class StaleRead(Rule):
    """A read returns the state from before the last write."""

    def matches_call(self, side: Side, tool: str, kind: Kind | None, *, after_write: bool) -> bool:
        return (
            kind == "read" and after_write and super().matches_call(side, tool, kind, after_write=after_write)
        )

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        decision.is_stale = True


@_register_rule("garbled")
class Garbled(Rule):
    """The tool runs, and its output is truncated or emptied."""

    mode: Literal["truncated", "empty", "either"] = "either"

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        is_empty = self.mode == "empty" or (self.mode == "either" and rng.random() < 0.25)
        kept_fraction = 0.0 if is_empty else rng.uniform(0.1, 0.9)
        decision.transform_content = lambda content: content[: int(len(content) * kept_fraction)]


@_register_rule("downtime")
class Downtime(Rule):
    """Once the rule fires, every matching call fails for `calls` or `seconds`. `limit` counts downtimes."""

    calls: int | None = Field(None, ge=1, le=_MAX_CALLS)
    seconds: float | None = Field(None, gt=0, le=86_400)

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        if self.calls and self.seconds:
            raise ValueError("set calls or seconds, not both")
        return self

    def get_duration(self) -> tuple[int, float]:
        return (1, self.seconds) if self.seconds else (self.calls or 3, 0.0)

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        _set_failure(decision, "unavailable")


@_register_rule("schema_drift")
class SchemaDrift(Rule):
    """The fields of a JSON output are renamed according to `rename`, or else to camelCase."""

    rename: dict[str, str] | None = None

    def _rename_field(self, field: str) -> str:
        if self.rename is not None:
            return self.rename.get(field, field)
        if not _SNAKE_CASE.fullmatch(field):  # Keys with digits are ids, which are data.
            return field
        first_word, *other_words = field.split("_")
        return first_word + "".join(word.title() for word in other_words)

    def _rename_fields(self, content: str) -> str:
        if not content.startswith(("{", "[")):
            return content
        try:
            value = json.loads(
                content,
                object_pairs_hook=lambda pairs: {self._rename_field(key): item for key, item in pairs},
            )
        except ValueError:
            return content
        return content if value == json.loads(content) else json.dumps(value)

    def apply_fault(self, decision: FaultDecision, rng: Random) -> None:
        decision.transform_content = self._rename_fields
