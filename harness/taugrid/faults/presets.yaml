# Every task must stay solvable under every preset. No preset duplicates a call, and each rule that
# corrupts a read fires at most twice per episode.

slow:
  rules:
    - {kind: latency, median_ms: 800, p99_ms: 5000}

flaky:
  rules:
    - {kind: unavailable, rate: 0.1}
    - {kind: rate_limit, rate: 0.05}
    - {kind: timeout, rate: 0.03}
    - {kind: disconnect, rate: 0.02}

lossy:
  rules:
    - {kind: lost_reply, tools: writes, rate: 0.3}
    - {kind: timeout, tools: writes, rate: 0.15}

downtime:
  rules:
    - {kind: downtime, rate: 0.2, calls: 4, limit: 2}

chaos:
  rules:
    - {kind: latency, median_ms: 200, p99_ms: 2000}
    - {kind: unavailable, rate: 0.06}
    - {kind: rate_limit, rate: 0.04}
    - {kind: timeout, rate: 0.04}
    - {kind: disconnect, rate: 0.03}
    - {kind: lost_reply, tools: writes, rate: 0.15}
    - {kind: lost_reply, tools: writes, rate: 0.05, looks_like: disconnect}
    - {kind: downtime, rate: 0.03, calls: 3, limit: 1}
    - {kind: stale_read, rate: 0.15, limit: 2}
    - {kind: garbled, tools: reads, rate: 0.06, limit: 2}
    - {kind: schema_drift, tools: reads, rate: 0.06, limit: 2}
