"""Input far above a size limit, sent to a process with too little memory to load it."""

import gzip
import json
import resource
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from support.result_files import build_simulation, build_tau2_results, save_json
from support.server_process import start_server_process
from support.service import start_service
from support.shop_runs import write_shop
from taugrid.formats.files import MAX_DEPTH, MAX_UNPACKED_BYTES
from taugrid_services.common.server import MAX_HEAD_BYTES
from taugrid_services.tool_server.episode import MAX_LOG_BYTES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

MIB = 1 << 20
SPARE_BYTES = 160 * MIB
CAPPED_METRICS_SCRIPT = f"""
import resource, sys, psutil
from taugrid.cli.main import main
assert main(["metrics", sys.argv[1]]) == 0  # Loads all the code.
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + {SPARE_BYTES}] * 2)
for source in sys.argv[2:]:
    print(f"<{{source}}> status", main(["metrics", source]), "<end>", file=sys.stderr)
"""


def build_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


def test_results_files_above_the_limits_are_rejected(tmp_path):
    valid_file = save_json(
        tmp_path / "valid.json",
        build_tau2_results([build_simulation()], deep=build_nested_list(MAX_DEPTH - 4)),
    )
    save_json(
        tmp_path / "deep.json",
        build_tau2_results([build_simulation()], deep=build_nested_list(MAX_DEPTH - 3)),
    )
    save_json(tmp_path / "directory/results.json", build_tau2_results(None))
    save_json(
        tmp_path / "directory/simulations/0.json",
        build_simulation() | {"info": {"error": build_nested_list(900)}},
    )
    (tmp_path / "endless.json").write_text("[" * MIB)
    (tmp_path / "endless.jsonl").write_text('{"task_id": "0", "steps": [{"arguments": ' + "[" * MIB)
    (tmp_path / "bomb.json.gz").write_bytes(gzip.compress(b" " * 4 * MIB) * 2500)
    (tmp_path / "small-bomb.json.gz").write_bytes(gzip.compress(b"[]," * MIB) * 20)
    (tmp_path / "wide.json").write_bytes(b"[" + b"0," * 16 * MIB + b"0]")
    (tmp_path / "cell.csv").write_text("task_id,trial,reward,ending\n" + "x" * MIB)
    for name, size in {"huge.json": MAX_UNPACKED_BYTES + 1, "large.json": 2 * SPARE_BYTES}.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    expected = {
        "deep.json": "nested more than 100 levels deep",
        "directory": "nested more than 100 levels deep",
        "endless.json": "not valid JSON",
        "endless.jsonl": "line 1",
        "bomb.json.gz": "the limit",
        "small-bomb.json.gz": "400 times its size",
        "huge.json": "1,024 MiB",
        "large.json": "does not fit in memory",
        "wide.json": "does not fit in memory",
        "/dev/zero": "does not fit in memory",
        "cell.csv": "field limit",
    }
    command = [sys.executable, "-c", CAPPED_METRICS_SCRIPT, valid_file, *expected]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    for (name, message), stderr in zip(expected.items(), process.stderr.split("<end>")[:-1], strict=True):
        assert message in stderr and f"<{name}> status 2" in stderr


def limit_memory(process):
    resource.prlimit(
        process.pid, resource.RLIMIT_AS, [psutil.Process(process.pid).memory_info().vms + SPARE_BYTES] * 2
    )


def count_accepted_mebibytes(url, prefix, chunk):
    """Send a request larger than the server's memory, and return the MiB sent before it disconnects."""
    address, sent_bytes = httpx.URL(url), 0
    with (
        socket.create_connection((address.host, address.port), timeout=60) as connection,
        suppress(ConnectionError),
    ):
        connection.sendall(prefix)
        while sent_bytes < 2 * SPARE_BYTES:
            connection.sendall(chunk)
            sent_bytes += len(chunk)
    return sent_bytes // MIB


def check_requests_are_bounded(url, client, path, max_body_bytes):
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    for prefix, chunk in [(b"GET /", b"x"), (head + b"X: ", b"x"), (head, b"X: y\r\n")]:
        assert count_accepted_mebibytes(url, prefix, chunk * MIB) < 50
    padding = "x" * (MAX_HEAD_BYTES - 1000)
    assert [client.get("/healthz", headers={"X": padding}).status_code for _ in range(2)] == [200, 200]
    assert "64 KiB" in client.get("/healthz", headers={"X": padding + "x" * 1000}).text
    assert client.post(path, content=b" " * (max_body_bytes + 1)).status_code == 413
    assert client.post(path, content=(b" " * MIB for _ in range(SPARE_BYTES // MIB + 1))).status_code == 413
    for depth in (1000, 100_000):
        deep = "[" * depth + "]" * depth
        for field in ("task", "faults", "agent_llm_args"):
            body = f'{{"dataset": "small", "{field}": {{"rules": [{{"kind": {deep}}}]}}}}'
            body = body.replace("{", '{"task_id": "0", ', path == "/episodes")
            assert client.post(path, content=body).status_code == 422


def test_tool_server_rejects_oversized_requests_and_keeps_serving(tmp_path):
    with start_server_process(
        "--dataset", write_shop(tmp_path / "shop"), "--no-mcp", "--max-episodes=1", cwd=tmp_path
    ) as server:
        limit_memory(server.process)
        check_requests_are_bounded(server.url, server.control, "/episodes", MIB)
        episode = server.open_episode("0")
        assert server.control.post("/episodes", json={"task_id": "0"}).status_code == 503

        def call_calculate(body):
            return server.control.post(f"{episode['agent']['url']}/tools/calculate", content=body).json()[
                "content"
            ]

        assert "nested at most 32" in call_calculate('{"expression": ' + "[" * 500_000 + "]" * 500_000 + "}")
        assert "too large" in call_calculate('{"expression": "9**9**9**9"}')
        largest_body = json.dumps({"expression": "1" * (MIB - 100)})
        replies = [call_calculate(largest_body) for _ in range(MAX_LOG_BYTES // MIB + 2)]
        assert "longer than 2000" in replies[0] and "reached its limit" in replies[-1]
        assert len(server.get_outcome(episode)["calls"]) < 2 + len(replies)
        assert server.stop(15)[0] == 0


def test_harness_service_rejects_oversized_requests_and_keeps_serving(tmp_path):
    with start_service(tmp_path) as service:
        assert service.get("/runs") == {"runs": []}
        limit_memory(service.process)
        check_requests_are_bounded(service.url, service.api, "/runs", 32 * MIB)
        assert "longer than 1 MiB" in service.api.post("/runs", json={"x" * 8 * MIB: 1}).json()["detail"]
        assert service.get("/runs") == {"runs": []}
