"""The processes of `--agent-command`."""

import json
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.cli import COMMAND
from support.servers import TOKEN
from support.todo_dataset import build_task, write_todo_dataset
from taugrid import BadInput

PRELUDE = """
import json, os, signal, subprocess, sys, time, urllib.request

def call(name, **arguments):
    params = {"name": name, "arguments": arguments}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    urllib.request.urlopen(urllib.request.Request(sys.argv[1], json.dumps(body).encode(), headers)).read()

def solve():
    call("start_conversation")
    call("create_task", user_id="ada", title="Repot")
"""
SIGTERM_IGNORING_TREE = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
children = [subprocess.Popen(["sleep", "600"], start_new_session=apart) for apart in (False, True)]
with open(sys.argv[2] + ".part", "w") as file:
    json.dump([os.getpid(), *(child.pid for child in children)], file)
os.rename(file.name, sys.argv[2])
"""
FINISH = "solve(); call('end_conversation')"


@pytest.fixture
def command(tmp_path):
    def write(code, *arguments):
        (tmp_path / "agent.py").write_text(f"{PRELUDE}\n{code}")
        return shlex.join(map(str, [sys.executable, tmp_path / "agent.py", "{mcp_url}", *arguments]))

    return write


@pytest.fixture
def run(run_evaluation, tmp_path):
    def run_with_command(command, tasks=None, **settings):
        settings = {"user": "scripted", "save_to": tmp_path / "run"} | settings
        return run_evaluation(write_todo_dataset(tmp_path, tasks=tasks), agent_command=command, **settings)

    return run_with_command


def wait_for_condition(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pids_file):
    return [pid for pid in json.loads(pids_file.read_text()) if psutil.pid_exists(pid)]


@pytest.mark.parametrize(
    ("code", "ending", "reward"),
    [
        (FINISH, "agent_stop", 1),
        (f"{FINISH}; sys.exit(3)", "agent_stop", 1),
        ("solve()", "abandoned", 0),
        ("pass", "abandoned", 0),
        ("solve(); sys.exit(3)", "agent_error", 0),
        ("solve(); os.kill(os.getpid(), 9)", "agent_error", 0),
        ("solve(); os.kill(os.getppid(), 9); time.sleep(600)", "agent_error", 0),
        ("solve(); sys.exit(75)", "agent_outage", None),
        ("sys.exit(3)", "agent_outage", None),
    ],
)
def test_exit_status_determines_the_ending(run, command, code, ending, reward):
    [episode] = run(command(code)).episodes
    assert (episode.ending, episode.reward) == (ending, reward)


def test_process_that_hangs_abandons_its_episode(run, command):
    [episode] = run(command("time.sleep(600)"), idle_timeout=0.3).episodes
    assert (episode.ending, episode.reward) == ("abandoned", 0)
    assert "0.3 seconds" in episode.problem


def test_each_episode_has_its_own_process_url_and_state(run, command, tmp_path):
    # The log redacts the URL's secret path, so the agent prints it reversed.
    code = f"print(os.getpid(), sys.argv[1].split('/')[3][::-1]); {FINISH}"
    record = run(command(code), tasks=[build_task("a"), build_task("../[b]")], num_trials=2).episodes
    assert [episode.reward for episode in record] == [1] * 4
    seen = [file.read_text().split()[-2:] for file in (tmp_path / "run/agent-logs").iterdir()]
    assert len({argument for arguments in seen for argument in arguments}) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a child can leave the process group")
@pytest.mark.parametrize("afterwards", ["", "time.sleep(600)"], ids=["exits", "lingers"])
def test_no_process_outlives_its_episode(run, command, tmp_path, afterwards):
    [episode] = run(command(f"{SIGTERM_IGNORING_TREE}\n{FINISH}\n{afterwards}", tmp_path / "pids")).episodes
    assert episode.reward == 1
    assert not is_alive(tmp_path / "pids")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a child can leave the process group")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda item: item.name)
def test_no_process_outlives_the_run(command, tmp_path, stop):
    pids = tmp_path / "pids"
    agent = command(f"solve()\n{SIGTERM_IGNORING_TREE}\ntime.sleep(600)", pids)
    arguments = [
        *COMMAND,
        "run",
        f"--dataset={write_todo_dataset(tmp_path)}",
        "--user=scripted",
        f"--agent-command={agent}",
    ]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as taugrid:
        wait_for_condition(lambda: pids.exists() or taugrid.poll() is not None)
        assert len(is_alive(pids)) == 3
        taugrid.send_signal(stop)
        output = taugrid.communicate(timeout=120)[1]
    assert "Traceback" not in output
    assert stop == signal.SIGKILL or ("Run the same command to resume" in output and not is_alive(pids))
    wait_for_condition(lambda: not is_alive(pids))


def test_secrets_reach_neither_the_process_nor_the_directory(run, command, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-providers-own")
    arguments = ["--api-key", "first-secret", "--token=second-secret", "sk-third-secret", "$(echo no); shell"]
    code = f"""
print(sys.argv, {TOKEN!r} in str(os.environ), os.environ["OPENAI_API_KEY"], flush=True)
solve()
sys.exit("refused " + sys.argv[3])
"""
    [episode] = run(command(code, *arguments)).episodes
    assert episode.problem.endswith("status 1: refused [hidden]")
    logged = (tmp_path / "run/agent-logs/task-0-trial-0.log").read_text()
    assert "'$(echo no); shell'] False [hidden]" in logged
    stored = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
    assert b"-secret" not in stored
    assert b"providers-own" not in stored


def test_log_keeps_only_the_end_of_long_output(run, command, tmp_path):
    [episode] = run(command(f"print('noise\\n' * 2_000_000); {FINISH}; print('the end')")).episodes
    logged = (tmp_path / "run/agent-logs/task-0-trial-0.log").read_text()
    assert (episode.reward, len(logged) < 300_000, logged.endswith("the end\n")) == (1, True, True)


def test_only_the_same_command_resumes(run, command):
    run(command(FINISH))
    assert len(run(command(FINISH), num_trials=2).episodes) == 2
    with pytest.raises(BadInput, match="agent_command: the content has changed"):
        run(command(FINISH, "--other"), num_trials=2)


def test_program_that_cannot_be_executed_stops_the_run(run, tmp_path):
    program = tmp_path / "no-first-line"
    program.write_text("print()")
    program.chmod(0o755)
    with pytest.raises(BadInput, match=r"cannot start .* name its interpreter"):
        run(f"{program} {{mcp_url}}")


@pytest.mark.parametrize(
    ("values", "settings", "hint"),
    [
        ("no-such-program {mcp_url}", {}, "full path"),
        ("KEY=1 true {mcp_url}", {}, "`env`"),
        ("true", {}, "pass it {mcp_url}"),
        ("", {}, "name a program"),
        ("true '{mcp_url}", {}, "Quote it"),
        ("true {mcp_url}", {"agent": "oracle"}, "Omit one"),
        ("true {mcp_url}", {"agent_llm": "gpt"}, "its own model"),
        ("true {mcp_url}", {"mcp_listen": "8800"}, "Write it like"),
        ("true {mcp_url}", {"mcp_listen": ":99999"}, "another --mcp-listen"),
        ("true {mcp_url}", {"mcp_listen": "0.0.0.0"}, "Add --mcp-host"),
        ("true {mcp_url}", {"mcp_host": "http://harness"}, "with no port"),
        (None, {"agent": "command"}, "Name it with --agent-command"),
        (None, {"agent": "retry+external"}, "its own retries"),
        (None, {"agent": "external", "max_concurrency": 2}, "one episode at a time"),
        (None, {"agent": "oracle", "idle_timeout": 5}, "connect over MCP"),
    ],
)
def test_bad_settings_are_rejected_before_a_directory_is_made(run, tmp_path, values, settings, hint):
    with pytest.raises(BadInput, match=hint):
        run(values, **settings)
    assert not (tmp_path / "run").exists()


def test_database_password_in_process_output_is_not_stored(run, command, tmp_path):
    [episode] = run(command("sys.exit('cannot reach postgresql://app:hunter2@db.test/shop')")).episodes
    assert episode.problem.endswith("cannot reach postgresql://[hidden]db.test/shop")
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "run").rglob("*.*"))
