"""Episode state is in the database, so it is shared by replicas and survives restarts."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
import sqlalchemy as sa

from support.callers import CallResult, rebase_urls
from support.servers import start_tool_server, wait_until
from support.small_shop import create_shop_executor
from support.todo_list import CREATE, CREATED, LIST, TODO_LIST, count_added_tasks
from taugrid.faults.profile import load_profile
from taugrid.util.sql import create_engine, parse_database_url
from taugrid_services.common.app import NotFoundError
from taugrid_services.tool_server.datasets import DatasetRegistry
from taugrid_services.tool_server.manager import EpisodeManager
from taugrid_services.tool_server.storage import Storage


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def create_database(request, tmp_path_factory):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_server").create_database
    directory, numbers = tmp_path_factory.mktemp("databases"), count()
    return lambda: str(directory / f"{next(numbers)}.sqlite")


@pytest.fixture
def database(create_database):
    return create_database()


@pytest.fixture(scope="module")
def shared_database(create_database):
    return create_database()


def execute_sql(database, statement):
    engine = create_engine(parse_database_url(database))
    with engine.begin() as connection:
        result = connection.execute(sa.text(statement))
        value = result.scalar() if result.returns_rows else None
    engine.dispose()
    return value


@pytest.fixture(scope="module")
def replicas(shared_database):
    with (
        start_tool_server([TODO_LIST], shared_database) as first,
        start_tool_server([TODO_LIST], shared_database) as other,
    ):
        yield first, other


def open_on_both(replicas, **options):
    episode = replicas[0].open_episode("repot", **options)
    return episode, [episode["agent"], rebase_urls(episode["agent"], *replicas)]


def test_alternating_replicas_produce_same_ledger_as_one_server(replicas, call):
    faults = {"rules": [{"kind": "lost_reply", "rate": 0.3, "limit": 2}, {"kind": "stale_read", "rate": 0.5}]}
    options = {"faults": faults | {"time_scale": 0}}
    (shared, urls), reference = (
        open_on_both(replicas, **options),
        replicas[0].open_episode("repot", **options),
    )
    for index, tool_call in enumerate([CREATE, LIST, LIST] * 8):
        assert call(urls[index % 2], *tool_call) == call(reference["agent"], *tool_call)
    assert (
        replicas[0].get_ledger(shared) == replicas[1].get_ledger(shared) == replicas[0].get_ledger(reference)
    )
    assert {entry["fault"] for entry in replicas[1].get_ledger(shared)} == {None, "lost_reply", "stale_read"}
    assert replicas[1].get_outcome(shared) == replicas[0].get_outcome(reference)


def test_concurrent_replicas_neither_lose_nor_repeat_writes(replicas, call):
    episode, urls = open_on_both(replicas)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: call(urls[n % 2], *CREATE, key=f"k{n // 2}"), range(40)))
    assert replies[::2] == replies[1::2]
    assert count_added_tasks(replicas[1], episode) == len(set(replies)) == 20


def test_replica_sees_fault_change_and_deletion_by_another(replicas, call):
    episode, (_, other_urls) = open_on_both(replicas)
    assert call(other_urls, *LIST).status == 200
    replicas[0].control.put(f"/episodes/{episode['id']}/faults", json={"rules": [{"kind": "unavailable"}]})
    assert call(other_urls, *LIST).status == 503
    replicas[0].control.delete(f"/episodes/{episode['id']}")
    assert call(other_urls, *LIST).status == 404


def test_restart_keeps_state_keys_and_limits(database, call):
    faults = {"rules": [{"kind": "lost_reply", "limit": 1, "hold_ms": 0}]}
    with start_tool_server([TODO_LIST], database) as first:
        episode = first.open_episode("repot", faults=faults)
        assert call(episode["agent"], *CREATE, key="a").status == 504
        ledger = first.get_ledger(episode)
    with start_tool_server([TODO_LIST], database) as second:
        agent = rebase_urls(episode["agent"], first, second)
        assert call(agent, *CREATE, key="a") == CallResult(200, CREATED, error=False)
        assert second.get_ledger(episode) == ledger
        assert "task_3" in call(agent, *CREATE).content


def test_episode_of_unserved_dataset_returns_error(database):
    with start_tool_server([TODO_LIST], database) as first:
        episode = first.open_episode("repot")
    with start_tool_server([create_shop_executor().dataset], database) as second:
        assert "does not serve" in second.get_outcome(episode)["detail"]


def test_call_that_cannot_be_stored_returns_500_and_changes_nothing(replicas, shared_database, call, caplog):
    episode, (agent, _) = open_on_both(replicas)
    execute_sql(shared_database, "ALTER TABLE events RENAME TO hidden")
    failed = call(agent, *CREATE, key="a")
    execute_sql(shared_database, "ALTER TABLE hidden RENAME TO events")
    assert (failed.status, "database failed" in failed.content) == (500, True)
    assert "events" in caplog.text
    assert "Traceback" not in caplog.text
    assert call(agent, *CREATE, key="a").content == CREATED
    assert len(replicas[0].get_ledger(episode)) == 1


def test_episode_stores_only_its_changes_and_deletion_removes_them(database, call):
    def count_rows():
        return [
            execute_sql(database, f"SELECT count(*) FROM {table}")
            for table in ("records", "episodes", "events")
        ]

    with start_tool_server([TODO_LIST], database) as server:
        episode = server.open_episode("repot")
        call(episode["agent"], *CREATE)
        assert count_rows() == [3, 1, 1]
        server.control.delete(f"/episodes/{episode['id']}")
        assert count_rows() == [3, 0, 0]


def test_servers_starting_together_share_a_new_database(create_database):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            for storage in pool.map(Storage, [parse_database_url(create_database())] * 4):
                assert storage.get_records("data", lambda: {"users": {"ada": "{}"}}) == {
                    "users": {"ada": "{}"}
                }
                storage.close()


async def test_episode_expires_by_idle_time_not_age(database):
    with closing(Storage(parse_database_url(database))) as storage:
        faults, task = load_profile("none"), TODO_LIST.tasks["repot"].model_dump()
        manager, other_manager = (
            EpisodeManager(DatasetRegistry([TODO_LIST], storage, faults), storage, faults) for _ in range(2)
        )

        async def open_and_call(call_count):
            episode = await manager.open_episode(TODO_LIST, task, solo=False, draw_seed="", faults=faults)
            for _ in range(call_count):
                await manager.call_tool(episode, "agent", LIST[0], b"{}", None)
            return episode

        unused, abandoned, busy = [await open_and_call(call_count) for call_count in (0, 2, 2)]
        cutoff = time.time()
        await manager.call_tool(busy, "agent", LIST[0], b"{}", None)
        recent = await open_and_call(0)
        await other_manager.expire_episodes(cutoff)
        for episode in (unused, abandoned):
            with pytest.raises(NotFoundError, match="expired"):
                await manager.call_tool(episode, "agent", LIST[0], b"{}", None)
        assert [(await other_manager.get_by_id(episode.id)).event_count for episode in (busy, recent)] == [
            3,
            0,
        ]
    assert execute_sql(database, "SELECT count(*) FROM events") == 3


def test_server_expires_episodes_periodically(database):
    with start_tool_server([TODO_LIST], database, expire_after=0.05) as server:
        episode = server.open_episode("repot")
        wait_until(lambda: "taugrid_episodes_expired_total 1.0" in server.control.get("/metrics").text)
        assert "expired" in server.get_outcome(episode)["detail"]
