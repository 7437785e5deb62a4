"""Prometheus metrics. They need no token, so they show only what callers saw."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from taugrid.schema.episode import LedgerEntry
from taugrid_domains.kit.domain import Domain


class Telemetry:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.opened_episodes = Counter("taugrid_episodes_opened", "Episodes opened.", registry=self.registry)
        self.expired_episodes = Counter(
            "taugrid_episodes_expired", "Idle episodes deleted.", registry=self.registry
        )
        self._call_counter = Counter(
            "taugrid_tool_calls", "Tool calls answered.", ["side", "tool", "reply"], registry=self.registry
        )
        self._call_duration = Histogram(
            "taugrid_tool_call_seconds", "Response time, including injected delays.", registry=self.registry
        )

    def count_call(self, entry: LedgerEntry, domain: Domain, seconds: float) -> None:
        # Invented tool names would be unbounded labels, and the user's tools are hidden from the agent.
        tool = (
            entry.tool
            if entry.side == "agent" and entry.tool in domain.get_toolkit("agent").tools
            else "other"
        )
        self._call_counter.labels(entry.side, tool, entry.failure or ("error" if entry.error else "ok")).inc()
        self._call_duration.observe(seconds)
