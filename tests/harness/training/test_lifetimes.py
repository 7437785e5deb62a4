import asyncio
import errno
import gc
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from gymnasium.error import ResetNeeded

import taugrid
from support.models import build_tool_calls
from support.reference import REPOSITORY
from support.servers import wait_until
from support.shop_runs import CANCEL, LOOK_UP, STOP


def list_servers(process=None):
    found = set()
    for child in psutil.Process(process).children():
        with suppress(psutil.NoSuchProcess):  # One of an earlier test may be ending.
            found |= {child} if "serve" in child.cmdline() else set()
    return found


def quiet_output(program, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


def list_runtime_threads():
    return [thread for thread in threading.enumerate() if thread.name == "taugrid-runtime"]


async def test_many_environments_share_one_server_which_ends_with_the_last(shop):
    async def run_episode(number, env):
        await env.reset(options={"task_id": "cancel"})
        await env.step(build_tool_calls(CANCEL if number % 2 else LOOK_UP))
        return (await env.step("Done."))[1]

    before = list_servers()
    envs = [taugrid.AsyncEnv(shop, user="scripted", transport="mcp") for _ in range(100)]
    assert await asyncio.gather(*(run_episode(*item) for item in enumerate(envs))) == [0, 1] * 50
    [server] = list_servers() - before
    await asyncio.gather(*(env.close() for env in envs[1:]))
    assert await run_episode(1, envs[0]) == 1
    await envs[0].close()
    assert not server.is_running()
    wait_until(lambda: not list_runtime_threads())


async def test_sync_env_works_inside_a_running_loop_and_matches_async_env(settings):
    with taugrid.Env(**settings) as blocking:
        async with taugrid.AsyncEnv(**settings) as awaited:
            assert blocking.reset(seed=4) == await awaited.reset(seed=4)
            assert blocking.step(build_tool_calls(LOOK_UP)) == await awaited.step(build_tool_calls(LOOK_UP))
            assert blocking.reset() == await awaited.reset()


async def test_cancelled_step_ends_its_episode_and_not_the_environment(settings, models):
    requests_sent = threading.Event()

    async def user(body):
        if len(body["messages"]) > 2:
            requests_sent.set()
            await asyncio.sleep(600)
        return "Help."

    async with taugrid.AsyncEnv(**settings | {"user": "llm"} | models.configure_role("user", user)) as env:
        await env.reset()
        step = asyncio.create_task(env.step("Yes?"))
        await asyncio.to_thread(requests_sent.wait)
        with pytest.raises(taugrid.BadInput, match="one call at a time"):
            await env.step("Me too.")
        step.cancel()
        await asyncio.wait([step])
        with pytest.raises(ResetNeeded):
            await env.step("Hello?")
        assert (await env.reset())[0] == "Help."


def test_failed_start_is_tried_again(settings, models):
    user = models.configure_role("user", ["Help."])
    replies = models.models.pop("user")
    with taugrid.Env(**settings | user | {"user": "llm", "probe": True}) as env:
        with pytest.raises(taugrid.BadInput, match="did not answer"):
            env.reset()
        models.models["user"] = replies
        assert env.reset()[0] == "Help."


def test_dropped_environment_closes_itself(settings):
    env = taugrid.Env(**settings)
    env.reset()
    assert list_runtime_threads()
    del env
    gc.collect()
    wait_until(lambda: not list_runtime_threads())


FORKS_WITHOUT_CLOSING = """
import os, sys, taugrid
assert "gymnasium" not in sys.modules
env = taugrid.Env(sys.argv[1], user="scripted")
env.reset()
done, waiting = os.pipe()
if os.fork() == 0:
    os.close(waiting)
    os.read(done, 1)
    os._exit(0)
print(flush=True)
input()
"""


def test_no_server_survives_a_program_that_forks_and_never_closes(shop, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKS_WITHOUT_CLOSING, shop]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as program:
        try:
            program.stdout.readline()
            [server] = list_servers(program.pid)
            assert program.communicate("\n", timeout=120) == ("", "")
        finally:
            program.kill()
    assert not server.is_running()
    assert not list(scratch.iterdir())


ENDS_MID_EPISODE = """
import atexit, sys, taugrid
from taugrid.training import runtime
envs = [taugrid.Env(sys.argv[1], user="scripted") for _ in range(20)]
for env in envs:
    env.reset()
if sys.argv[2] == "runtime":
    atexit.register(runtime._shut_down_all)
"""


@pytest.mark.parametrize("first_at_exit", ["environments", "runtime"])
def test_program_may_exit_with_episodes_in_progress(shop, first_at_exit):
    assert quiet_output(ENDS_MID_EPISODE, shop, first_at_exit) == ""


# Each round stops a runtime one iteration of its loop later than the last.
ENDS_AS_THE_SERVER_STARTS = """
import asyncio, sys, taugrid
from taugrid.training import runtime

async def stop(after, shared):
    starting = asyncio.create_task(shared.get_episode_runner())
    for _ in range(after):
        await asyncio.sleep(0)
    shared._stop_requested.set()
    await asyncio.wait([starting])

for turns in range(6):
    shared = runtime.BackgroundRuntime(taugrid.Env(sys.argv[1], user="scripted")._session._plan)
    shared.submit_coroutine(stop(turns, shared))
    shared._thread.join()
"""


def test_program_may_end_as_its_server_starts(shop):
    assert quiet_output(ENDS_AS_THE_SERVER_STARTS, shop) == ""


FORK_STEPS_AND_EXITS = """
import gc, glob, os, sys, taugrid
env = taugrid.Env(sys.argv[1], user="scripted")
env.reset()
if os.fork() == 0:
    env.reset()
    gc.collect()
    sys.exit()
os.wait()
print(len(glob.glob(os.environ["TMPDIR"] + "/*/episodes.sqlite")), env.step("calculate(expression='1+1')")[0])
"""


def test_fork_leaves_its_parents_episode_and_database_alone(shop, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    assert quiet_output(FORK_STEPS_AND_EXITS, shop) == "1 2.0\n"


def test_server_that_cannot_be_started_is_an_outage(shop, monkeypatch):
    async def raise_os_error(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(asyncio, "create_subprocess_exec", raise_os_error)
    with taugrid.Env(shop, user="scripted") as env, pytest.raises(taugrid.Outage, match="ulimit"):
        env.reset()


def test_example_samples_a_group(shop, models):
    (shop / "split_tasks.json").write_text('{"train": ["cancel"]}')
    models.configure_role("user", lambda body: "Help." if len(body["messages"]) == 2 else STOP)
    first_actions = [build_tool_calls(CANCEL), build_tool_calls(LOOK_UP)]
    models.configure_role("mine", lambda body: "Done." if len(body["messages"]) > 3 else first_actions.pop())
    arguments = [models.url, "mine", "--user-model=user", f"--dataset={shop}", "--group=2"]
    printed = subprocess.check_output(
        [sys.executable, REPOSITORY / "examples/rollouts.py", *arguments], text=True
    )
    assert sorted(printed.splitlines()) == ["reward 0.00, advantage -0.50", "reward 1.00, advantage +0.50"]
