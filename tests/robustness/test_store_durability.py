"""The run store under crashes, copies and concurrent access."""

import asyncio
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import taugrid
from support.shop_runs import build_shop_task
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Turn
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import open_store
from taugrid.util.sql import build_sqlite_url
from taugrid_domains.kit.inputs import BadInput
from taugrid_services.tool_server import mounts
from taugrid_services.tool_server.storage import Storage

PAGE_SIZE = 4096


def build_episode(trial):
    return Episode("0", trial, "user_stop", reward=1.0, transcript=[Turn("text " * 150 * (trial % 20))])


@pytest.fixture
def run_directory(tmp_path):
    (directory := tmp_path / "run").mkdir()
    with open_store(directory, write=True) as store:
        store.save_run_info(RunInfo(trials=1000), {"0": build_shop_task()})
        store.add_episodes(map(build_episode, range(50)))
    return directory


def run_until_sigkill(code, directory):
    script = f"import os, pathlib, sys\ndirectory = pathlib.Path(sys.argv[1])\n{code}os.kill(os.getpid(), 9)"
    assert (
        subprocess.run([sys.executable, "-c", script, directory], check=False).returncode == -signal.SIGKILL
    )


def copy_database(directory):
    (copy := directory.with_name("copy")).mkdir()
    shutil.copy(directory / "run.sqlite", copy)
    return copy


def test_database_file_alone_is_complete_after_sigkill(run_directory):
    code = """
import asyncio
from taugrid.store.run_store import Episode, open_store
with open_store(directory, write=True) as store:
    asyncio.run(store.add_episode_async(Episode("0", 50, "user_stop", reward=1.0)))
    """
    run_until_sigkill(code, run_directory)
    assert len(taugrid.load(copy_database(run_directory)).episodes) == 51


@pytest.mark.parametrize("write", [False, True])
def test_store_with_a_wal_file_opens_complete_and_leaves_wal_mode(run_directory, write):
    code = """
import sqlite3
connection = sqlite3.connect(directory / "run.sqlite", isolation_level=None)
connection.execute("PRAGMA journal_mode = WAL")
connection.execute("UPDATE run_episodes SET summary = json_set(summary, '$.reward', 0.5)")
"""
    run_until_sigkill(code, run_directory)
    assert (run_directory / "run.sqlite-wal").stat().st_size
    with open_store(run_directory, write=write) as store:
        assert [episode.reward for episode in store.iterate_summaries()] == [0.5] * 50
        assert [file.name for file in run_directory.iterdir()] == ["run.sqlite"]


def test_copy_of_a_partial_commit_keeps_every_committed_episode(run_directory, caplog):
    database = run_directory / "run.sqlite"
    before = database.read_bytes()
    with open_store(run_directory, write=True) as store:
        store.add_episodes(map(build_episode, range(50, 54)))
    after = database.read_bytes()
    expected = list(map(build_episode, range(54)))
    offsets = range(PAGE_SIZE, len(after), PAGE_SIZE)
    # Each state that the file passes through as the commit writes its pages.
    for content in dict.fromkeys(after[:offset] + before[offset:] for offset in offsets):
        database.write_bytes(content)
        episodes = taugrid.load(run_directory).episodes
        assert episodes == expected[: max(50, len(episodes))]
        assert database.read_bytes() == content
    assert "is incomplete" in caplog.text
    with open_store(run_directory, write=True) as store:
        store.add_episodes(expected)
    assert taugrid.load(run_directory).episodes == expected
    assert sorted(file.name for file in run_directory.iterdir()) == ["run.sqlite", "run.sqlite.damaged"]


@pytest.mark.parametrize("transcripts", [False, True])
def test_paused_reader_holds_no_lock(run_directory, transcripts):
    with open_store(run_directory, write=True) as store:
        store.add_episodes(map(build_episode, range(50, 500)))
    with open_store(run_directory) as store:
        episodes = iter(store.stream_results(transcripts=transcripts).episodes)
        assert next(episodes).trial == 0
        with closing(sqlite3.connect(run_directory / "run.sqlite", timeout=0)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
        assert [episode.trial for episode in episodes] == list(range(1, 500))


async def test_blocked_commit_neither_blocks_the_event_loop_nor_loses_cancelled_episodes(run_directory):
    with (
        open_store(run_directory, write=True) as store,
        closing(sqlite3.connect(run_directory / "run.sqlite")) as connection,
    ):
        connection.execute("BEGIN EXCLUSIVE")
        commits = [
            asyncio.create_task(store.add_episode_async(build_episode(trial))) for trial in range(50, 250)
        ]
        reader = asyncio.create_task(asyncio.to_thread(store.get_episode_statuses))
        done, _ = await asyncio.wait([*commits, reader], timeout=0.6)  # Longer than SQLite's busy timeout.
        assert not done
        for commit in commits[::2]:
            commit.cancel()
        connection.rollback()
        await asyncio.wait(commits)
        assert len(await reader) >= 50
        assert len(store.get_episode_statuses()) == 250


@pytest.mark.parametrize(("file_system", "expected"), [("ext4", "wal"), ("nfs4", "delete")])
def test_tool_server_uses_wal_mode_only_on_a_local_disk(file_system, expected, tmp_path, monkeypatch):
    (tmp_path / "mounts").write_text(f"disk / ext4 rw 0 0\nhome {tmp_path} {file_system} rw 0 0\n")
    monkeypatch.setattr(mounts, "_MOUNT_TABLE", tmp_path / "mounts")
    Storage(build_sqlite_url(tmp_path / "server.sqlite")).close()
    with closing(sqlite3.connect(tmp_path / "server.sqlite")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchall() == [(expected,)]


def test_foreign_wal_database_is_rejected_and_unchanged(tmp_path):
    path = tmp_path / "run.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
    content = path.read_bytes()
    with pytest.raises(BadInput, match="another application"), open_store(tmp_path, write=True):
        pass
    assert path.read_bytes() == content
